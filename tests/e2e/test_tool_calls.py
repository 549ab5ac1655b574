"""Calls that Jinja renders through a real template must parse back, and fit the grammar that enforces them."""

import json
import re

import pytest
from jsonschema import validate
from serving import CHAT, CITY
from transformers.utils.chat_template_utils import render_jinja_template

# Every other template gets the generic format.
FORMATS = {
    "qwen-xml": ["Qwen3-Coder", "Qwen3.5-4B", "StepFun3.5-Flash", "stepfun-ai-Step-3.5-Flash"],
    "hermes": [
        "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use",
        "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
        "Qwen-QwQ-32B",
        "Qwen-Qwen2.5-7B-Instruct",
        "Qwen-Qwen3-0.6B",
    ],
    "gemma": ["google-gemma-4-31B-it", "google-gemma-4-31B-it-interleaved"],
    "harmony": ["openai-gpt-oss-120b"],
    "llama3": [f"meta-llama-Llama-{name}-Instruct" for name in ("3.1-8B", "3.2-3B", "3.3-70B")],
    "mistral": [
        "Mistral-Small-3.2-24B-Instruct-2506",
        "mistralai-Ministral-3-14B-Reasoning-2512",
        "unsloth-mistral-Devstral-Small-2507",
    ],
    "mistral-list": ["mistralai-Mistral-Nemo-Instruct-2407"],
    "glm": ["GLM-4.6", "GLM-4.7-Flash", "GLM-5.2"],
}
FORMAT_OF = {name: kind for kind, names in FORMATS.items() for name in names}
ONE_CALL_ONLY = {"harmony", "llama3"}
TURN_END = re.compile(r"<\|im_end\|>|<\|eot_id\|>|<\|call\|>|<turn\|>|<\|tool_response>|</s>")

PROPERTIES = {
    "count": {"type": "integer", "minimum": 1, "maximum": 50},
    "force": {"type": "boolean"},
    "mode": {"type": "string", "enum": ["a b", "7"]},
    "options": {"type": "object", "properties": {"tags": {"type": "array", "items": {"type": "string"}}}},
    "ratio": {"type": "number"},
    "text": {"type": "string"},
    "zip": {"type": "string", "pattern": r"^\d{5}$"},
}
SCHEMAS = {
    "write_file": {
        "type": "object",
        "properties": {name: {**schema, "description": name} for name, schema in PROPERTIES.items()},
        "required": ["count", "text"],
    },
    "clock.now": {"type": "object", "properties": {}},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
ARGUMENTS = {
    "count": 12,
    "force": True,
    "mode": "7",
    "options": {"tags": ["a,b}", ""]},
    "ratio": -0.5,
    "text": '  if (a < b) {\n\tprint("é\\n</tool_call>")\n}\n',
    "zip": "12345",
}
CALLS = [("write_file", ARGUMENTS), ("clock.now", {})]
QUESTION = [{"role": "user", "content": "Save it."}]


def assistant(calls, **fields):
    made = [
        {"id": f"abcdefgh{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": "", "tool_calls": made, **fields}


class Model:
    def __init__(self, path, constrained):
        self.source = path.read_text(encoding="utf-8")
        self.format = FORMAT_OF.get(path.stem, "generic")
        self.calls = CALLS[:1] if self.format in ONE_CALL_ONLY else CALLS
        self.constrained = constrained

    def ask(self, **request):
        defaults = {"messages": QUESTION, "tools": TOOLS, "variables": {"enable_thinking": True}}
        return self.constrained(template=self.source, **{**defaults, **request})

    def render(self, messages, **options):
        options |= {"tools": TOOLS, "bos_token": "<s>", "eos_token": "</s>", "enable_thinking": True}
        return render_jinja_template([messages], chat_template=self.source, **options)[0][0]

    def reply(self, calls, **fields):
        """What the model would write after the prompt."""
        prompt = self.render(QUESTION, add_generation_prompt=True)
        whole = self.render([*QUESTION, assistant(calls, **fields)])
        # Some templates open a thinking block in the prompt, and leave it out of earlier turns.
        shared = prompt if whole.startswith(prompt) else prompt.rstrip().removesuffix("<think>")
        assert whole.startswith(shared)
        text = TURN_END.split(whole.removeprefix(shared))[0]
        return text if shared == prompt else "</think>" + text.removeprefix("</think>")


@pytest.fixture(params=FORMAT_OF)
def model(request, shared_data, constrained):
    return Model(shared_data / "templates" / f"{request.param}.jinja", constrained)


def calls_in(parsed):
    return [(name, json.loads(arguments)) for name, arguments in parsed["calls"]]


def test_rendered_calls_parse_back_and_fit_the_grammar(model):
    text = model.reply(model.calls, reasoning_content="Let me see.", thinking="Let me see.")
    for options in ({}, {"required": True}):
        answer = model.ask(texts=[text], **options)
        parsed = answer["texts"][0]
        assert answer["format"] == model.format
        assert (calls_in(parsed), parsed["content"], parsed["matches"]) == (model.calls, "", True), text
        assert parsed["reasoning"] == ("Let me see." if "Let me see." in text else "")


def test_the_grammar_refuses_other_calls(model):
    one, other = model.reply(CALLS[:1]), model.reply(CALLS[1:])
    invalid = [model.reply([("write_file", arguments)]) for arguments in ({"count": 1}, {**ARGUMENTS, "count": 51})]

    def fits(texts, **options):
        return [each["matches"] for each in model.ask(texts=texts, **options)["texts"]]

    assert fits([one, other, *invalid, "Hello"], function="write_file") == [True, False, False, False, False]
    if model.format not in ONE_CALL_ONLY:
        assert fits([one, model.reply(CALLS)], required=True, parallel=False) == [True, False]
        assert fits([one, *invalid, model.reply(CALLS)], parallel=False) == [True, True, True, False]
    strict = [{**tool, "function": {**tool["function"], "strict": True}} for tool in TOOLS]
    assert fits([one, *invalid], tools=strict) == [True, False, False]


def test_whatever_the_grammar_gives_is_a_valid_call(model):
    for parsed in model.ask(required=True, samples=30)["samples"]:
        assert parsed["calls"] and not parsed["content"], parsed
        for name, arguments in calls_in(parsed):
            validate(arguments, SCHEMAS[name])


def test_a_schema_applies_to_the_content_after_any_reasoning(model):
    schema = {"type": "array", "items": {"type": "integer"}}
    samples = model.ask(schema=schema, samples=30)["samples"]
    answers = [parsed for parsed in samples if not parsed["calls"]]
    assert 0 < len(answers) < len(samples)
    for parsed in answers:
        validate(json.loads(parsed["content"]), schema)


def test_every_template_shows_the_whole_conversation(shared_data, constrained):
    messages = [
        {"role": "developer", "content": "FIRST_RULE"},
        {"role": "system", "content": "SECOND_RULE"},
        *QUESTION,
        assistant([("write_file", '{"text": "CUT_OFF')], content=None),
        {"role": "tool", "tool_call_id": "abcdefgh0", "content": "THE_RESULT"},
        {"role": "assistant", "content": "Done."},
        {"role": "system", "content": "LATE_RULE"},
        {"role": "user", "content": "Again."},
        assistant([("write_file", '{"text": "THE_ARGUMENT"}')]),
        {"role": "tool", "tool_call_id": "a foreign id", "content": "LAST_RESULT"},
    ]
    for path in sorted((shared_data / "templates").glob("*.jinja")):
        # Jinja refuses these too: one needs variables of its own, and one assigns to messages.
        if path.stem in ("fireworks-ai-llama-3-firefunction-v2", "MiroThinker"):
            continue
        model = Model(path, constrained)
        answer = model.ask(messages=messages)
        assert answer["format"] == model.format, path.stem
        for text in [*re.findall(r"[A-Z]+_[A-Z]+", json.dumps(messages)), "clock.now"]:
            assert text in answer["prompt"], (path.stem, text)


def test_the_server_enforces_a_strict_tool(scripted):
    only_quito = {**CITY, "properties": {"city": {"const": "Quito"}}}
    for strict, city in [(False, "Lima"), (True, "Quito")]:
        tool = {"type": "function", "function": {"name": "weather", "parameters": only_quito, "strict": strict}}
        reply = scripted.post(CHAT, messages=QUESTION, tools=[tool], temperature=0, max_tokens=300)
        arguments = reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]
        assert json.loads(arguments) == {"city": city}
