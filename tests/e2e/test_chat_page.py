"""The chat page in headless Chromium. WAYRA_SCREENSHOTS names a folder for pictures of it."""

import json
import os
import queue
import re
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait
from serving import GREETING, REASONING, serving

PAGE = Path(__file__).resolve().parents[2] / "src" / "server" / "page"
POLICY = "".join(re.findall(r'"(.*)"', (PAGE / "page.h").read_text().split("kPageSecurityPolicy")[1]))
DONE, HANG_UP = "data: [DONE]\n\n", None

MARKDOWN = """## Sorting in Python

Use **`sorted`** for a *new* list, and keep snake_case_names, 2 * 3 * 4 and ~~typos~~ as they are — 日本語 too.
See [the guide](https://example.org/sort_(how)) or https://example.org/faq.

3. Pick a key:
   ```python
   def by_age(person):  # <b>not bold</b>

       return person["age"] ** 2 if person else "a line that is far too long to fit the screen of a phone"
   ```
4. Call it
   - with `reverse=True`
   - or ***without***

| method | in place | cost |
|---|:-:|--:|
| `a \\| b` | no | 1.5 |

> Stable: equal items keep their order.

---
````md
```
still open"""

MARKUP = """<script>document.title = "ran"</script><img src="/loaded" onerror="document.title = 'ran'">
<style>body { display: none }</style><iframe src="/loaded"></iframe> &lt;
[a](javascript:document.title='ran') [b](data:text/html,x) [c](/loaded) [d](JaVaScRiPt:1) ![picture](HERE/loaded)

```<img src=/loaded>
</code></pre><img src=/loaded>
```
"""


def event(**chunk):
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n"


def deltas(text, field="content", size=7):
    return [event(choices=[{"delta": {field: text[at : at + size]}}]) for at in range(0, len(text), size)]


class Handler(SimpleHTTPRequestHandler):
    def __init__(self, *arguments):
        super().__init__(*arguments, directory=PAGE)

    def log_message(self, *arguments):
        self.server.paths.append(self.path)

    def end_headers(self):
        if self.server.policy:
            self.send_header("Content-Security-Policy", self.server.policy)
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def answer(self, status, body=""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        if self.path != "/v1/models":
            super().do_GET()
        elif self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            self.answer(401, json.dumps({"error": {"message": "Invalid API key"}}))
        else:
            self.answer(200, json.dumps({"data": [{"id": "Mock-8B-Q4_K_M"}]}))

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        text = self.server.script.get()
        if isinstance(text, dict):
            self.answer(400, json.dumps({"error": text}))
            return
        self.answer(200)
        while text is not HANG_UP:
            middle = len(text.encode()) // 2  # within the line, and at times within a character
            self.wfile.write(text.encode()[:middle])
            self.wfile.write(text.encode()[middle:])
            text = HANG_UP if text == DONE else self.server.script.get()


@pytest.fixture
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests, server.paths = queue.Queue(), [], []
        server.key, server.policy, server.url = None, POLICY, f"http://127.0.0.1:{server.server_port}"
        server.play = lambda *events: [server.script.put(each) for each in events]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.play(HANG_UP)
        server.shutdown()


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url, width=1000, height=1000, scheme="light"):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        self.driver.get_log("browser")
        self.driver.get(url)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def all(self, selector, field="textContent"):
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node[arguments[1]])"
        return self.driver.execute_script(script, selector, field)

    def wait_for(self, selector, text=""):
        WebDriverWait(self.driver, 60, 0.05).until(lambda _: any(text in each for each in self.all(selector)))

    def send(self, text):
        self.find("#message").send_keys(text, Keys.ENTER)

    def ask(self, text):
        self.send(text)
        self.wait_for("#stop[hidden]")

    def picture(self, name):
        if folder := os.environ.get("WAYRA_SCREENSHOTS"):
            self.driver.save_screenshot(Path(folder) / f"{name}.png")


@pytest.fixture(scope="module")
def page():
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    # Containers have no sandbox for it. It resolves no names, so it stays on loopback.
    for flag in ["headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "no-proxy-server"]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield Page(chrome)


@pytest.mark.parametrize(("width", "scheme"), [(1000, "light"), (375, "dark")])
def test_markdown_and_reasoning(page, mock, width, scheme):
    page.open(mock.url, width=width, height=1150, scheme=scheme)
    page.send("How do I sort?")
    mock.play(*deltas("They want *sorting*.", "reasoning_content"))
    page.wait_for("details:not([hidden], [open]) summary", "Thinking")
    for count, each in enumerate(deltas(MARKDOWN)):
        mock.play(each)
        if count % 4 == 0:  # so that unfinished text is drawn too
            page.driver.execute_async_script("requestAnimationFrame(arguments[0])")
    mock.play(event(choices=[], timings={"predicted_n": 180, "predicted_per_second": 512.34}), DONE)
    page.wait_for("#stop[hidden]")
    page.picture(f"reply-{scheme}")

    assert page.all(".content > *", "localName") == ["h2", "p", "ol", "div", "blockquote", "hr", "div"]
    assert page.all("em") == ["sorting", "new", "without"]
    assert (page.all("strong code"), page.all("del"), page.all("ol", "start")) == (["sorted"], ["typos"], [3])
    assert "snake_case_names, 2 * 3 * 4 and typos as they are — 日本語" in page.find(".content > p").text
    assert page.all("a", "href") == ["https://example.org/sort_(how)", "https://example.org/faq"]
    assert page.all("li pre")[0].startswith("def by_age(person):  # <b>not bold</b>\n\n    return")
    assert page.all("ol ul li") == ["with reverse=True", "or without"]
    assert (page.all("td"), page.all("td.right")) == (["a | b", "no", "1.5"], ["1.5"])
    assert page.all(".content > .code pre") == ["```\nstill open"]
    assert page.all(".status") == ["180 tokens · 512.3 tokens/s"]
    assert not page.find(".reasoning").is_displayed()
    page.find("summary").click()
    assert page.find(".reasoning").text == "They want sorting."
    assert page.all("main", "scrollWidth")[0] <= page.all("html", "scrollWidth")[0] == width
    assert page.driver.get_log("browser") == []


def test_markup_stays_text_even_with_no_policy(page, mock):
    mock.policy = None
    markup = MARKUP.replace("HERE", mock.url)
    page.open(mock.url)
    mock.play(*deltas(markup, "reasoning_content"), *deltas(markup), DONE)
    page.ask("<img src=/loaded>")
    assert set(page.all("#log *", "localName")) == set("article details summary div p a span button pre code".split())
    assert set(page.all("a", "href")) == {f"{mock.url}/loaded"}
    assert markup.split("![")[0] in page.all(".content p")[0]
    assert page.driver.title == "Wayra"
    assert "/loaded" not in mock.paths


def test_deep_and_unclosed_marks(page, mock):
    page.open(mock.url)
    lines = [mark * 5000 for mark in ("> ", "- ", "**a ", "[a](", "` ``", "| ")]
    mock.play(*deltas("\n\n".join([*lines, "The end."]), size=5000), DONE)
    page.ask("Go.")
    assert page.all(".content > *")[-1] == "The end."


def test_stop_keeps_the_text_and_the_conversation_goes_on(page, mock):
    page.open(mock.url)
    page.send("One")
    mock.play(*deltas("So far"))
    page.wait_for(".content", "So far")
    page.find("#stop").click()
    page.wait_for(".status", "stopped")
    mock.play(HANG_UP, *deltas("More"), DONE)
    page.ask("Two")
    assert [message["content"] for message in mock.requests[1]["messages"]] == ["One", "So far", "Two"]
    page.find("#new-chat").click()
    mock.play(*deltas("Anew"), DONE)
    page.ask("Three")
    assert (len(mock.requests[2]["messages"]), len(page.all("article"))) == (1, 2)


def test_errors_are_shown_and_lose_nothing(page, mock):
    page.open(mock.url, height=500)
    mock.play({"message": "the prompt has <b>9000</b> tokens but the context holds 4096"})
    page.ask("Long")
    page.picture("error")
    assert "<b>9000</b>" in page.find("#error").text
    assert (page.all("#message", "value"), page.all("article")) == (["Long"], [])
    for ending, message in [([event(error={"message": "no memory"}), HANG_UP], "no memory"), ([HANG_UP], "closed")]:
        mock.play(*deltas("Half"), *ending)
        page.ask("?")
        assert message in page.find("#error").text
        assert page.all(".content")[-1] == "Half"


def test_asks_for_the_key(page, mock):
    mock.key = "right"
    page.open(mock.url, height=500)
    for key, reason in [("wrong", "needs a key"), ("right", "refused")]:
        page.wait_for("dialog[open]", reason)
        page.picture("key")
        page.find("#key").send_keys(key, Keys.ENTER)
    page.wait_for("#model", "Mock-8B")


def test_with_the_real_server(page, bin_dir, scripted_model):
    with serving(bin_dir, scripted_model, "--api-key", "right") as server:
        page.open(server.url, height=500)
        page.wait_for("dialog[open]")
        page.find("#key").send_keys("right", Keys.ENTER)
        page.wait_for("#model", "scripted")
        page.driver.get_log("browser")  # the refusal
        page.ask("Hello")
        page.ask("Again")
        page.picture("server")
        assert (page.all(".reasoning"), page.all(".content")) == ([REASONING] * 2, [GREETING] * 2)
        assert re.fullmatch(r"\d+ tokens · [\d.]+ tokens/s", page.find(".status").text)
        assert page.driver.get_log("browser") == []
