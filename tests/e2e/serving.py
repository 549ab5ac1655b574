"""Servers for the tests of `wayra serve`, and a model whose replies are known."""

import json
import re
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import synthetic_gguf
from synthetic_gguf import Shape

CHAT = "/v1/chat/completions"
TINY = Shape("llama", layers=1, width=256, ffn=256, heads=4, kv_heads=2, head_dim=64, vocab=512)

# A scripted model's next token follows from its last alone. Each script starts after its key, and ends the reply.
SCRIPTS = {
    "\n": [b"<think>", b"Let me", b" see.", b"</think>", b"Hello", b" caf\xc3", b"\xa9,", b" wor", b"ld"],
    "?": [b"<tool_call>", b'\n{"name": "weather",', b' "arguments": {"city', b'": "Li', b'ma"}}\n', b"</tool_call>"],
    "!": [b"It is", b" sunny."],
    "#": [b"bad \xff", b" byte"],
}
REASONING, GREETING, AFTER_RESULT = "Let me see.", "Hello café, world", "It is sunny."

# As Qwen's, but it ends in the key of a script: a call if there are tools, and an answer after a call's result.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
<tools>{{ tools | tojson }}</tools>
Call one so: <tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call><|im_end|>
{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if messages[-1].role == "tool" or enable_thinking is false %}!{% elif tools %}?{% endif %}{% endif %}"""

CITY = {"type": "object", "properties": {"city": {"enum": ["Lima", "Quito"]}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Of a city", "parameters": CITY}}


def user(text):
    return [{"role": "user", "content": text}]


def write_scripted(path):
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    letters = bytes_to_unicode()
    facts = synthetic_gguf.metadata(TINY, "F16") | {"tokenizer.chat_template": TEMPLATE}
    tokens = facts["tokenizer.ggml.tokens"]
    end, free = TINY.vocab - 1, iter(range(257, TINY.vocab))
    successors = {}
    for key, pieces in SCRIPTS.items():
        last = tokens.index(letters[ord(key)])
        for piece, token in zip(pieces, free, strict=False):
            tokens[token] = "".join(letters[byte] for byte in piece)
            successors[last], last = token, token
        successors[last] = end

    # Each token with a successor has an axis of its own. All the others share the first, and are followed by the end.
    embedding, output = np.zeros((2, TINY.vocab, TINY.width), np.float16)
    embedding[:, 0], output[end, 0] = 1, 2
    for axis, (token, successor) in enumerate(successors.items(), 1):
        embedding[token, [0, axis]], output[successor, axis] = (0, 1), 2

    def weights(_rng, name, dims, _format):
        other = np.ones(dims, np.float32) if len(dims) == 1 else np.zeros(dims, np.float16)
        return {"token_embd.weight": embedding, "output.weight": output}.get(name, other)

    with mock.patch.multiple(synthetic_gguf, weights=weights, metadata=lambda *_: facts):
        synthetic_gguf.write(path, TINY, "F16", seed=0)


def wait_for(probe, what):
    deadline = time.monotonic() + 120
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


def events_of(response):
    return [json.loads(data) for data in re.findall(r"^data: (\{.*)$", response.text, re.MULTILINE)]


class Server:
    def __init__(self, process, log_path):
        self.process, self.log_path = process, log_path
        self.port = int(wait_for(self._announced_port, "the server to start")[1])
        self.url = f"http://127.0.0.1:{self.port}"
        limits = httpx.Limits(max_connections=None)
        self.http = httpx.Client(base_url=self.url, timeout=120, limits=limits, trust_env=False)

    def _announced_port(self):
        assert self.process.poll() is None, self.log()
        return re.search(r"listening on http://127.0.0.1:(\d+)\n", self.log())

    def log(self):
        return self.log_path.read_text()

    def post(self, path, status=200, **body):
        response = self.http.post(path, json=body)
        assert response.status_code == status, response.text
        return events_of(response) if "event-stream" in response.headers["content-type"] else response.json()

    def complete(self, prompt, tokens, **fields):
        return self.post("/completion", prompt=prompt, n_predict=tokens, **{"temperature": 0, **fields})

    def begin(self, path, **body):
        """Sends a request on a socket of its own, which the caller may read or just close."""
        text = json.dumps(body)
        connection = socket.create_connection(("127.0.0.1", self.port), 120)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(text)}\r\n\r\n"
        connection.sendall((head + text).encode())
        return connection

    def metrics(self):
        lines = self.http.get("/metrics").text.splitlines()
        return {line.split()[0].split(":")[1]: float(line.split()[1]) for line in lines if not line.startswith("#")}

    def wait_until(self, **figures):
        wait_for(lambda: figures.items() <= self.metrics().items(), figures)

    def wait_until_idle(self):
        self.wait_until(requests_processing=0, requests_deferred=0, kv_pages_used=0)

    def megabytes(self):
        return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024


@contextmanager
def serving(bin_dir, model, *flags):
    command = [bin_dir / "wayra", "serve", "-m", model, "--port", 0, "-t", 1, "-dev", "cpu", "-c", 2048, *flags]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(map(str, command), stdout=log, stderr=log) as process:
        try:
            server = Server(process, Path(log.name))
            with server.http:
                yield server
            assert process.poll() in (None, 0), server.log()
        finally:
            process.kill()
