"""wayra serve, through the clients that people use, on a model whose replies are known."""

import json

import anthropic
import ollama
import openai
import pytest
from serving import AFTER_RESULT, CHAT, CITY, GREETING, REASONING, WEATHER, serving, user

streamed_or_not = pytest.mark.parametrize("stream", [False, True])
ASKED = {"model": "any", "messages": user("Hi")}
TIME = {"type": "function", "function": {"name": "time", "parameters": {"type": "object", "properties": {}}}}
ROUND_TRIP = [
    *user("Hi"),
    {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "weather", "arguments": '{"city":"Lima"}'}}]},
    {"role": "tool", "tool_call_id": "a", "content": "24 degrees"},
]


@pytest.fixture(scope="module")
def gpt(scripted):
    return openai.OpenAI(base_url=scripted.url + "/v1", api_key="none", max_retries=0, _strict_response_validation=True)


@pytest.fixture(scope="module")
def claude(scripted):
    return anthropic.Anthropic(base_url=scripted.url, api_key="none", max_retries=0, _strict_response_validation=True)


@pytest.fixture(scope="module")
def llama(scripted):
    return ollama.Client(scripted.url)


@pytest.fixture(scope="module")
def round_trip_tokens(scripted):
    """Every dialect's history of a call and its result must make this same prompt."""
    prompt = scripted.post("/apply-template", messages=ROUND_TRIP, tools=[WEATHER])["prompt"]
    assert '{"name": "weather", "arguments": {"city": "Lima"}}' in prompt and "24 degrees" in prompt
    return len(scripted.post("/tokenize", content=prompt, add_special=True)["tokens"])


def chat(gpt, stream, **fields):
    if not stream:
        return gpt.chat.completions.create(**ASKED | fields)
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in gpt.chat.completions.create(**ASKED | fields, stream=True, stream_options={"include_usage": True}):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def respond(gpt, stream, **fields):
    if not stream:
        return gpt.responses.create(model="any", **fields)
    with gpt.responses.stream(model="any", **fields) as source:
        events = list(source)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    for index, item in enumerate(response.output):
        deltas = [event.delta for event in events if event.type.endswith(".delta") and event.output_index == index]
        assert "".join(deltas) == (item.arguments if item.type == "function_call" else item.content[0].text)
    return response


def message(claude, stream, **fields):
    fields = ASKED | {"max_tokens": 100} | fields
    if not stream:
        return claude.messages.create(**fields)
    with claude.messages.stream(**fields) as source:
        return source.get_final_message()


def lines(call, stream, **fields):
    answer = call(model="any", stream=stream, **fields)
    parts = list(answer) if stream else [answer]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    return parts


@streamed_or_not
def test_openai_chat(gpt, stream):
    reply = chat(gpt, stream, n=2, logprobs=True, top_logprobs=3)
    assert [choice.index for choice in reply.choices] == [0, 1]
    for choice in reply.choices:
        assert (choice.message.reasoning_content, choice.message.content) == (REASONING, GREETING)
        assert choice.finish_reason == "stop"
        spelled = b"".join(bytes(entry.bytes) for entry in choice.logprobs.content)
        assert spelled.decode() == f"<think>{REASONING}</think>{GREETING}"
        assert {len(entry.top_logprobs) for entry in choice.logprobs.content} == {3}
    assert reply.usage.completion_tokens == 20
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + 20


@streamed_or_not
def test_openai_tool_round_trip(gpt, stream, round_trip_tokens):
    choice = chat(gpt, stream, tools=[WEATHER]).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "Lima"}
    result = {"role": "tool", "tool_call_id": call.id, "content": [{"type": "text", "text": "24 degrees"}]}
    reply = chat(gpt, stream, tools=[WEATHER], messages=[*user("Hi"), choice.message.model_dump(), result])
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (AFTER_RESULT, round_trip_tokens)
    assert reply.usage.prompt_tokens_details.cached_tokens > 0


@streamed_or_not
@pytest.mark.parametrize(
    ("stop", "text"),
    [(["o café, w"], "Hell"), ("ld and more", GREETING), (["world", "é"], "Hello caf")],
)
def test_stop_strings_span_tokens(gpt, stream, stop, text):
    assert chat(gpt, stream, stop=stop).choices[0].message.content == text


@streamed_or_not
def test_openai_completions(gpt, stream):
    # The client's types allow no null finish_reason in a chunk, though OpenAI sends them.
    lenient = openai.OpenAI(base_url=gpt.base_url, api_key="none")
    answer = lenient.completions.create(model="any", prompt=["!", "#"], logprobs=2, stream=stream)
    choices = [choice for chunk in (answer if stream else [answer]) for choice in chunk.choices]
    assert ["".join(c.text for c in choices if c.index == i) for i in (0, 1)] == [AFTER_RESULT, "bad \ufffd byte"]
    assert [offset for c in choices if c.index == 0 for offset in c.logprobs.text_offset] == [0, 5]


@streamed_or_not
def test_responses(gpt, stream):
    response = respond(gpt, stream, input="Hi", instructions="Be brief.")
    assert (response.status, response.output_text) == ("completed", GREETING)
    assert response.output[0].content[0].text == REASONING
    cut = respond(gpt, stream, input="Hi", max_output_tokens=5)
    assert (cut.status, cut.incomplete_details.reason, cut.output_text) == ("incomplete", "max_output_tokens", "Hello")


@streamed_or_not
def test_responses_tool_round_trip(gpt, stream, round_trip_tokens):
    tools = [{"type": "function", **WEATHER["function"], "strict": False}]
    (call,) = respond(gpt, stream, input="Hi", tools=tools).output
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Lima"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "24 degrees"}
    response = respond(gpt, stream, input=[*user("Hi"), call.model_dump(), result], tools=tools)
    assert (response.output_text, response.usage.input_tokens) == (AFTER_RESULT, round_trip_tokens)


def test_openai_models_and_errors(gpt):
    assert [model.id for model in gpt.models.list()] == ["scripted.gguf"]
    assert gpt.models.retrieve("scripted.gguf").id == "scripted.gguf"
    with pytest.raises(openai.BadRequestError) as caught:
        chat(gpt, False, top_p=2)
    assert caught.value.param == "top_p"


@streamed_or_not
def test_anthropic_messages(claude, stream):
    reply = message(claude, stream, system="Be brief.")
    assert (reply.content[0].thinking, reply.content[1].text, reply.stop_reason) == (REASONING, GREETING, "end_turn")
    counted = claude.messages.count_tokens(**ASKED, system="Be brief.").input_tokens
    assert (reply.usage.input_tokens + reply.usage.cache_read_input_tokens, reply.usage.output_tokens) == (counted, 10)
    stopped = message(claude, stream, stop_sequences=["world"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "world")
    assert message(claude, stream, max_tokens=2).stop_reason == "max_tokens"
    assert message(claude, stream, thinking={"type": "enabled", "budget_tokens": 1}).stop_reason == "max_tokens"
    assert [block.text for block in message(claude, stream, thinking={"type": "disabled"}).content] == [AFTER_RESULT]


@streamed_or_not
def test_anthropic_tool_round_trip(claude, stream, round_trip_tokens):
    tools = [{"name": "weather", "description": "Of a city", "input_schema": CITY}]
    first = message(claude, stream, tools=tools)
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "weather", {"city": "Lima"})
    result = user([{"type": "tool_result", "tool_use_id": call.id, "content": "24 degrees"}])
    reply = message(
        claude, stream, tools=tools, messages=[*user("Hi"), {"role": "assistant", "content": [call]}, *result]
    )
    assert reply.content[0].text == AFTER_RESULT
    assert reply.usage.input_tokens + reply.usage.cache_read_input_tokens == round_trip_tokens


def test_anthropic_continues_the_assistant_and_has_its_own_errors(claude):
    begun = [*user("Hi"), {"role": "assistant", "content": "Well!"}]
    assert message(claude, False, messages=begun).content[0].text == AFTER_RESULT
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[0\].type") as caught:
        message(claude, False, messages=user([{"type": "image", "source": {}}]))
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "invalid_request_error")


@streamed_or_not
def test_ollama_chat_and_generate(llama, stream):
    parts = lines(llama.chat, stream, messages=user("Hi"))
    assert "".join(part.message.content for part in parts) == GREETING
    assert "".join(part.message.thinking or "" for part in parts) == REASONING
    assert (parts[-1].done_reason, parts[-1].eval_count) == ("stop", 10)
    assert "".join(part.response for part in lines(llama.generate, stream, prompt="Hi", think=False)) == AFTER_RESULT
    parts = lines(llama.generate, stream, prompt="!", raw=True, options={"num_predict": 1}, logprobs=True)
    assert (parts[0].response, parts[0].logprobs[0].token, parts[-1].done_reason) == ("It is", "It is", "length")


@streamed_or_not
def test_ollama_tool_round_trip(llama, stream):
    asked = lines(llama.chat, stream, messages=user("Hi"), tools=[WEATHER])[0].message
    assert [(call.function.name, call.function.arguments) for call in asked.tool_calls] == [
        ("weather", {"city": "Lima"})
    ]
    result = {"role": "tool", "tool_name": "weather", "content": "24 degrees"}
    parts = lines(llama.chat, stream, messages=[*user("Hi"), asked, result], tools=[WEATHER])
    assert "".join(part.message.content for part in parts) == AFTER_RESULT


def test_ollama_history_and_descriptions(scripted, llama, round_trip_tokens):
    reply = scripted.post("/api/chat", messages=ROUND_TRIP, tools=[WEATHER], stream=False)
    assert reply["prompt_eval_count"] == round_trip_tokens
    (model,) = llama.list().models
    assert (model.model, model.details.quantization_level) == ("scripted.gguf", "F16")
    shown = llama.show(model.model)
    assert (shown.capabilities, shown.modelinfo["llama.context_length"]) == (["completion", "tools", "thinking"], 2048)
    assert llama.generate("any").done_reason == "load"
    with pytest.raises(ollama.ResponseError, match=r"options\.mirostat"):
        llama.generate("any", "Hi", options={"mirostat": 2})


def test_llama_cpp_endpoints(scripted):
    whole = scripted.complete("!", 10, stop=["sunny"], n_probs=2, return_tokens=True)
    assert (whole["content"], whole["stop_type"], whole["stopping_word"]) == ("It is ", "word", "sunny")
    assert [entry["id"] for entry in whole["completion_probabilities"]] == whole["tokens"]
    assert whole["timings"]["predicted_n"] == 2
    assert scripted.post("/detokenize", tokens=whole["tokens"]) == {"content": AFTER_RESULT}
    chunks = scripted.complete("!", 10, stream=True)
    assert "".join(chunk["content"] for chunk in chunks) == AFTER_RESULT
    assert (chunks[-1]["stop"], chunks[-1]["stop_type"]) == (True, "eos")
    assert scripted.complete("!", 0)["content"] == ""
    pieces = scripted.post("/tokenize", content="aé<|im_end|>", with_pieces=True)["tokens"]
    assert [piece["piece"] for piece in pieces] == ["a", [0xC3], [0xA9], "<|im_end|>"]
    assert scripted.http.get("/props").json()["default_generation_settings"]["n_ctx"] == 2048


def test_tool_choice_is_enforced(scripted):
    def calls(choice):
        reply = scripted.post(CHAT, **ASKED, tools=[WEATHER, TIME], tool_choice=choice, temperature=0, max_tokens=200)
        return [call["function"]["name"] for call in reply["choices"][0]["message"].get("tool_calls", [])]

    assert calls("auto") == calls("required") == ["weather"]
    assert calls({"type": "function", "function": {"name": "time"}}) == ["time"]
    assert calls("none") == []


def test_a_strict_tool_gets_valid_arguments(scripted):
    only_quito = CITY | {"properties": {"city": {"const": "Quito"}}, "additionalProperties": False}
    tool = {"type": "function", "function": {"name": "weather", "parameters": only_quito, "strict": True}}
    (call,) = scripted.post(CHAT, **ASKED, tools=[tool], temperature=0)["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "Quito"}


def test_a_request_may_replace_the_default_grammar(bin_dir, scripted_model):
    with serving(bin_dir, scripted_model, "--grammar", 'root ::= "yes"') as server:
        assert [server.complete("!", 9, **fields)["content"] for fields in ({}, {"json_schema": {"const": 7}})] == [
            "yes",
            "7",
        ]


def test_flags_set_the_defaults(bin_dir, scripted_model):
    flags = ["-a", "mine", "-n", 5, "--reasoning-format", "none", "--no-webui", "-np", 4, "--metrics", "--jinja"]
    with serving(bin_dir, scripted_model, *flags) as server:
        reply = server.post(CHAT, **ASKED)
        assert (reply["model"], reply["choices"][0]["message"]["content"]) == (
            "mine",
            "<think>Let me see.</think>Hello",
        )
        assert server.http.get("/").status_code == 404


def test_a_failure_within_a_stream_reaches_each_client(gpt, claude, llama):
    impossible = {"grammar": 'root ::= "ab"', "logit_bias": [["b", False]]}
    with pytest.raises(openai.APIError, match="allows no token"):
        chat(gpt, True, extra_body=impossible)
    *_, last = gpt.responses.create(model="any", input="Hi", stream=True, extra_body=impossible)
    assert last.response.status == "failed" and "allows no token" in last.response.error.message
    with pytest.raises(anthropic.APIError, match="allows no token"):
        message(claude, True, extra_body=impossible)
    with pytest.raises(ollama.ResponseError, match="allows no token"):
        lines(llama.chat, True, messages=user("Hi"), options=impossible)
