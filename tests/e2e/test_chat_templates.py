"""Chat templates give the text that transformers gives, and fail where it fails."""

import json
from datetime import datetime
from types import SimpleNamespace

import pytest
from chat_cases import CONVERSATIONS, EXPRESSIONS, FAILURES, STATEMENTS, VARIABLES
from jinja2 import TemplateError
from jinja2.defaults import DEFAULT_FILTERS
from jinja2.sandbox import ImmutableSandboxedEnvironment
from transformers.utils import chat_template_utils

DEFAULTS = {
    "messages": [],
    "tools": None,
    "variables": {},
    "add_generation_prompt": True,
    "bos_token": "<s>",
    "eos_token": "</s>",
    "now": 1_772_712_000,
}


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    clock = SimpleNamespace(now=lambda: datetime.fromtimestamp(DEFAULTS["now"]))
    monkeypatch.setattr(chat_template_utils, "datetime", clock)


@pytest.fixture(scope="module")
def render(wayra):
    def run(source, cases):
        lines = "".join(json.dumps({**DEFAULTS, **case, "source": source}) + "\n" for case in cases)
        answers = [json.loads(line) for line in wayra(program="render_chat", input=lines).stdout.split("\n")[:-1]]
        assert len(answers) == len(cases)
        return answers

    return run


@pytest.fixture(scope="module")
def templates(shared_data):
    found = {path.stem: path.read_text(encoding="utf-8") for path in (shared_data / "templates").glob("*.jinja")}
    assert found
    return found


def reference(source, case):
    """The text, or the exception."""
    request = {**DEFAULTS, **case}
    options = {name: request[name] for name in ("tools", "add_generation_prompt", "bos_token", "eos_token")}
    try:
        texts, _ = chat_template_utils.render_jinja_template(
            [request["messages"]], chat_template=source, **options, **request["variables"]
        )
    except Exception as error:
        return error
    return texts[0]


def text_of(answer):
    assert "error" not in answer
    return "".join(text for text, _ in answer["spans"])


def assert_agrees(answer, expected, label):
    if isinstance(expected, str):
        assert "error" not in answer, label
        assert text_of(answer) == expected, label
        return
    assert answer.get("error", "").startswith("chat template, line "), (label, expected)
    if type(expected) is TemplateError:  # from raise_exception
        assert answer["error"].endswith(str(expected)), label


@pytest.fixture
def llama_cpp_extensions(monkeypatch):
    """Some templates were written for llama.cpp, which can change lists and has from_json."""
    monkeypatch.setitem(DEFAULT_FILTERS, "from_json", json.loads)
    monkeypatch.delattr(ImmutableSandboxedEnvironment, "is_safe_attribute")


def test_real_templates(render, templates, llama_cpp_extensions):
    for name, source in templates.items():
        expected = [reference(source, case) for case in CONVERSATIONS]
        assert any(isinstance(text, str) for text in expected), name
        for index, answer in enumerate(render(source, CONVERSATIONS)):
            assert_agrees(answer, expected[index], f"{name}, conversation {index}")


def test_extensions(render, llama_cpp_extensions):
    source = """{% set space = namespace(items=[1]) %}{% for text in ['{"b": [null], "a": 1.5}', '"x"'] %}
        {{ space.items.append(text | from_json) }}{% endfor %}
        {{ space.items.pop(0), space.items.pop(), space.items }}"""
    assert text_of(render(source, [{}])[0]) == reference(source, {})


def marked(value, key=None):
    """The value with a mark in each string that a template passes on rather than looks for."""
    if isinstance(value, dict):
        return {name: marked(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [marked(item, key) for item in value]
    return f"¤{value}¤" if isinstance(value, str) and key not in ("role", "type", "id", "tool_call_id") else value


def test_real_templates_never_trust_the_callers_text(render, templates):
    for name, source in templates.items():
        spans = [span for answer in render(source, marked(CONVERSATIONS)) for span in answer.get("spans", [])]
        assert {trusted for text, trusted in spans if "¤" in text} == {False}, name
        # Conversely, these conversations spell no control token, so each one in the output is the template's.
        assert not any("<|" in text or "<｜" in text for text, trusted in spans if not trusted), name


def test_long_conversation(render, templates):
    turns = [{"role": ("user", "assistant")[i % 2], "content": f"Message {i}"} for i in range(10_001)]
    # This one appends the whole prompt to a string in a namespace.
    source = templates["fireworks-ai-llama-3-firefunction-v2"]
    case = {"messages": turns, "variables": {"functions": "[]", "datetime": "noon"}}
    assert text_of(render(source, [case])[0]) == reference(source, case)


@pytest.mark.parametrize("source", ["{{ " + line + " }}" for line in EXPRESSIONS] + STATEMENTS)
def test_language(render, source):
    case = {"variables": VARIABLES}
    assert text_of(render(source, [case])[0]) == reference(source, case)


@pytest.mark.parametrize("source", FAILURES)
def test_failures(render, source):
    case = {"variables": VARIABLES}
    expected = reference(source, case)
    assert isinstance(expected, Exception)
    assert_agrees(render(source, [case])[0], expected, source)
