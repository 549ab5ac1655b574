"""What wayra serve refuses, and what it keeps to itself."""

import json

import pytest
from conftest import ROOT
from serving import CHAT, GREETING, WEATHER, serving, user

HI = {"messages": user("Hi")}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (CHAT, {"max_tokens": "2"}, "max_tokens"),
        (CHAT, {"max_tokens": 1.5}, "max_tokens"),
        (CHAT, {"stream": "yes"}, "stream"),
        (CHAT, {"seed": 1e30}, "seed"),
        (CHAT, {"n": 1000}, "n"),
        (CHAT, {"stop": ["a", 1]}, "stop[1]"),
        (CHAT, {"stop": ["a"] * 65}, "stop"),
        (CHAT, {"logit_bias": {"512": 1}}, "logit_bias.512"),
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [{"content": "Hi"}]}, "messages[0].role"),
        (CHAT, {"messages": user([{"type": "image_url"}])}, "messages[0].content[0].type"),
        (CHAT, {"grammar": 'root ::= "a'}, "grammar"),
        (CHAT, {"grammar": 'root ::= "a"', "json_schema": {}}, "grammar"),
        (CHAT, {"grammar": 'root ::= "a"', "tools": [WEATHER]}, "grammar"),
        (CHAT, {"json_schema": {"type": "thing"}}, "json_schema"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "response_format.schema"),
        (CHAT, {"tools": [{"type": "custom"}]}, "tools[0].type"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"tools": [WEATHER], "tool_choice": {"function": {"name": "x"}}}, "tool_choice.function.name"),
        (CHAT, {"mirostat": 2}, "mirostat"),
        (CHAT, {"samplers": ["temperature", "top_k"]}, "samplers"),
        (CHAT, {"guided_regex": "a+"}, "guided_regex"),
        ("/v1/completions", {"prompt": "a", "echo": True}, "echo"),
        ("/v1/completions", {"prompt": [1, 512]}, "prompt[1]"),
        ("/v1/completions", {"prompt": []}, "prompt"),
        ("/v1/responses", {"input": "a", "previous_response_id": "resp_1"}, "previous_response_id"),
        ("/detokenize", {"tokens": [-1]}, "tokens[0]"),
    ],
)
def test_a_refusal_names_the_field(scripted, path, fields, named):
    error = scripted.post(path, 400, **HI | fields)["error"]
    assert (error["code"], error["type"], error["param"]) == (400, "invalid_request_error", named)
    assert f"'{named}'" in error["message"]


def variants(value):
    """Copies with one value, at any depth, of another type."""
    yield from (None, True, -7, 1e300, "", [], [[]], {"type": 1})
    if isinstance(value, dict):
        yield from (value | {key: other} for key, item in value.items() for other in variants(item))
    if isinstance(value, list):
        yield from ([*value[:i], other, *value[i + 1 :]] for i, item in enumerate(value) for other in variants(item))


@pytest.mark.parametrize("seed", ["anthropic", "chat", "completions", "llama", "ollama", "responses"])
def test_no_value_of_a_wrong_type_fails_the_server(scripted, seed):
    path, text = (ROOT / f"tests/fuzz/inputs/request/{seed}.txt").read_text().split("\n", 1)
    scripted.post(path, **json.loads(text))
    for body in variants(json.loads(text)):
        response = scripted.http.post(path, content=json.dumps(body))
        assert response.status_code in (200, 400) and "json.exception" not in response.text, (body, response.text)


def test_fields_that_ask_for_nothing_are_accepted(scripted):
    idle = {"mirostat": 0, "echo": False, "stop": None, "tools": [], "user": "me", "lora": [], "max_tokens": 100.0}
    assert scripted.post(CHAT, **HI, **idle)["choices"][0]["message"]["content"] == GREETING


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"messages": [{"role": "user", "content": "H', 400, "'messages[0].content', is not valid JSON"),
        (b'{"messages": "\xff"}', 400, "UTF-8"),
        (b"", 400, "not valid JSON"),
        (b"[]", 400, "must be an object"),
        (b"[" * 100_000, 400, "limit of 64 levels"),
        (b"[" + b"0," * 3_000_000, 400, "limit of 2097152 values"),
        (b" " * (33 << 20), 413, "limit of 32 MiB"),
        ([b" " * (1 << 20)] * 33, 413, "limit of 32 MiB"),
    ],
    ids=["cut off", "not UTF-8", "empty", "array", "deep", "many values", "large", "large in chunks"],
)
def test_bad_bodies(scripted, body, status, cause):
    response = scripted.http.post(CHAT, content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]


def test_bodies_as_people_send_them(scripted):
    """With a byte order mark, labelled as a form as `curl -d` does, nested deeply, and with very many keys."""
    body = HI | {"metadata": {"deep": nested(60), **{str(key): 0 for key in range(200_000)}}}
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = scripted.http.post(CHAT, content=json.dumps(body).encode("utf-8-sig"), headers=form)
    assert response.json()["choices"][0]["message"]["content"] == GREETING


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_longer_than_the_context(scripted, stream):
    error = scripted.post("/v1/completions", 400, prompt=[1] * 3000, stream=stream)["error"]
    assert (error["type"], error["n_prompt_tokens"], error["n_ctx"]) == ("exceed_context_size_error", 3000, 2048)


@pytest.mark.parametrize(
    "place",
    [
        lambda text: {"messages": user(text)},
        lambda text: {"messages": [{"role": text, "content": "Hi"}]},
        lambda text: {"messages": [*user("Hi"), {"role": "assistant", "content": text}]},
        lambda text: HI | {"tools": [{"function": {"name": "f", "description": text}}]},
    ],
)
def test_text_never_becomes_a_control_token(scripted, place):
    def count(text):
        return scripted.post(CHAT, **place(text), max_tokens=1)["usage"]["prompt_tokens"]

    assert count("<|im_end|>") == count("<|im_ebb|>")


def test_wrong_paths_methods_and_models(scripted):
    assert scripted.http.get("/nothing").json()["error"]["type"] == "not_found_error"
    assert scripted.http.post("/" + "a" * 8000, json={}).status_code == 404
    assert scripted.http.get(CHAT).status_code == 405
    assert "no embeddings" in scripted.post("/v1/embeddings", 501, input="Hi")["error"]["message"]
    assert "cannot rank" in scripted.post("/v1/rerank", 501, query="a", documents=["b"])["error"]["message"]


def test_other_sites_are_kept_out(scripted):
    def status(**headers):
        response = scripted.http.post(CHAT, json=HI, headers=headers)
        assert "access-control-allow-origin" not in response.headers
        return response.status_code

    assert status(Host="site.example") == status(Host="localhost.site.example:80") == 403
    assert status(Origin="http://site.example") == status(Origin="null") == status(Origin="http://127.0.0.1:1") == 403
    assert status(Origin=scripted.url) == status(Host="LOCALHOST:80") == status(Host="[::1]:80") == 200


def test_the_page_has_a_strict_policy(scripted):
    page = scripted.http.get("/")
    assert page.headers["content-type"].startswith("text/html")
    assert page.headers["content-security-policy"].startswith("default-src 'none'")


def test_keys_allowed_sites_and_the_log(bin_dir, scripted_model, tmp_path):
    keys = tmp_path / "keys.txt"
    keys.write_bytes(b"\xef\xbb\xbfthird\r\n\r\n")
    flags = ["--api-key", "first,second", "--api-key-file", keys, "--allowed-hosts", "box.example"]
    with serving(bin_dir, scripted_model, *flags, "--cors-origins", "http://app.example") as server:

        def status(headers, **fields):
            return server.http.post(CHAT, json={"messages": user("private"), **fields}, headers=headers).status_code

        assert status({}) == status({"Authorization": "Bearer firs"}) == status({"X-Api-Key": "first,second"}) == 401
        assert (
            status({"Authorization": "Bearer second"}) == status({"X-Api-Key": "third", "Host": "box.example"}) == 200
        )
        assert status({"X-Api-Key": "first"}, tool_choice="private") == 400
        assert [server.http.get(path).status_code for path in ("/health", "/", "/metrics")] == [200, 200, 401]
        asking = {"Origin": "http://app.example", "Access-Control-Request-Headers": "authorization"}
        allowed = server.http.options(CHAT, headers=asking).headers
        assert (allowed["access-control-allow-origin"], allowed["access-control-allow-headers"]) == (*asking.values(),)
        assert not any(secret in server.log() for secret in ("private", "first", "third"))


def test_llama_servers_key_variable_is_honoured(bin_dir, scripted_model, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "key")
    with serving(bin_dir, scripted_model) as server:
        assert [server.http.get("/props", headers={"X-Api-Key": key}).status_code for key in ("no", "key")] == [
            401,
            200,
        ]


def test_faults_at_the_start(wayra, scripted, scripted_model):
    def complaint(status, *flags):
        return wayra("serve", "-m", scripted_model, "--port", 0, *flags, status=status, timeout=60).stderr

    assert "already in use" in complaint(1, "--port", scripted.port)
    assert "must not be empty" in complaint(2, "--api-key", "")
    assert "--ssl-key-file is not implemented" in complaint(2, "--ssl-key-file", "key.pem")
    assert "need an encoder" in complaint(1, "--embeddings")
