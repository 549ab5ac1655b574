"""wayra serve on published models."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ollama
import openai
import pytest
from serving import CHAT, WEATHER, serving, user
from test_encoders import checkpoint, transformers_scores  # noqa: F401

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = "Once upon a time"
TEXTS = ["The wind came down from the mountains.", "Lima is the capital of Peru.", "[SEP] café"]


@pytest.fixture(scope="module")
def smol(bin_dir, converted):
    with serving(bin_dir, converted(SMOL, "Q8_0")) as server:
        yield server


def said(server, messages, **fields):
    return server.post(CHAT, messages=messages, **{"temperature": 0, "max_tokens": 60, **fields})["choices"][0][
        "message"
    ]


def test_identical_requests_at_once_say_what_run_says(smol, wayra, converted):
    with ThreadPoolExecutor(6) as pool:
        texts = set(pool.map(lambda _: said(smol, user("Describe Peru."), max_tokens=24)["content"], range(6)))
    printed = wayra("run", "-m", converted(SMOL, "Q8_0"), "-p", "Describe Peru.", "-n", 24, "--temp", 0, "-dev", "cpu")
    assert {text.strip() for text in texts} == {printed.stdout.strip()}


def test_speculation_changes_no_text(smol, bin_dir, converted):
    prompt = "red, green, blue, black, white. Again: red, green, blue, black, white. Again: red,"
    with serving(bin_dir, converted(SMOL, "Q8_0"), "--spec-type", "ngram-simple") as speculating:
        reply = speculating.complete(prompt, 30)
    assert reply["timings"]["draft_n_accepted"] > 0
    assert reply["content"] == smol.complete(prompt, 30)["content"]


def test_seeds_and_choices(smol):
    def texts(**fields):
        return [reply["content"] for reply in smol.complete(STORY, 10, temperature=2, n=3, **fields)]

    assert texts(seed=7) == texts(seed=7) != texts(seed=70)
    assert len(set(texts() + texts())) > 3


def test_logprobs_are_those_of_transformers(smol, hub_model):
    import torch
    from transformers import AutoModelForCausalLM

    prompt = smol.post("/tokenize", content=STORY)["tokens"]
    entries = smol.complete(prompt, 4, n_probs=3)["completion_probabilities"]
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(hub_model(SMOL), dtype=torch.float32)
        rows = model(torch.tensor([prompt + [entry["id"] for entry in entries]])).logits[0].log_softmax(-1)
    for entry, row in zip(entries, rows[len(prompt) - 1 : -1], strict=True):
        for token in [entry, *entry["top_logprobs"]]:
            assert token["logprob"] == pytest.approx(row[token["id"]].item(), abs=0.3)


def test_bias_and_penalties(smol):
    (banana,) = smol.post("/tokenize", content=" banana")["tokens"]
    assert smol.complete(STORY, 2, logit_bias={banana: 100})["content"] == " banana banana"
    usual = smol.complete(STORY, 1)["content"]
    assert smol.complete(STORY, 1, logit_bias=[[usual, False]])["content"] != usual
    repeated = "red, green, blue. red, green, blue. red, green,"
    assert smol.complete(repeated, 1)["content"] == " blue"
    for penalty in ("presence_penalty", "frequency_penalty", "repeat_penalty"):
        assert smol.complete(repeated, 1, **{penalty: 20})["content"] != " blue"


def test_the_prefix_cache_is_shared_and_can_be_declined(smol):
    prompt = list(range(1000, 1150))
    cached = [smol.complete(prompt, 1, cache_prompt=reuse)["timings"]["cache_n"] for reuse in (True, True, False)]
    assert cached[0] == cached[2] == 0 and cached[1] >= 128


def test_schemas_and_grammars(smol):
    schema = WEATHER["function"]["parameters"] | {"additionalProperties": False}
    asked = user("Name a city.")
    replies = [
        said(smol, asked, response_format={"type": "json_schema", "json_schema": {"schema": schema}})["content"],
        smol.complete(STORY, 40, json_schema=schema)["content"],
        ollama.Client(smol.url).chat("any", asked, format=schema).message.content,
        smol.post("/v1/messages", messages=asked, output_config={"format": {"type": "json_schema", "schema": schema}})[
            "content"
        ][0]["text"],
    ]
    assert all(json.loads(reply) in ({"city": "Lima"}, {"city": "Quito"}) for reply in replies)
    assert re.fullmatch(r"\d{3}-[a-c]", said(smol, asked, grammar='root ::= [0-9]{3} "-" [a-c]')["content"])


def test_a_model_that_knows_no_tools_can_be_made_to_call_one(smol):
    named = {"type": "function", "function": {"name": "weather"}}
    (call,) = said(smol, user("How warm is Lima?"), tools=[WEATHER], tool_choice=named)["tool_calls"]
    assert json.loads(call["function"]["arguments"])["city"] in ("Lima", "Quito")


@pytest.mark.parametrize("template", ["Qwen3.5-4B", "google-gemma-2-2b-it", "mistralai-Mistral-Nemo-Instruct-2407"])
def test_untidy_histories_are_served(bin_dir, scripted_model, shared_data, template):
    broken = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Li'}}
    history = [
        *user("Hi"),
        {"role": "assistant", "content": None, "tool_calls": [broken]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Try again"},
        {"role": "assistant", "content": "Sorry"},
        {"role": "system", "content": "Be brief"},
        *user("Go on"),
    ]
    flags = ["--chat-template-file", shared_data / "templates" / f"{template}.jinja", "-c", 8192]
    with serving(bin_dir, scripted_model, *flags) as server:
        prompt = server.post("/apply-template", messages=history, tools=[WEATHER])["prompt"]
        assert all(text in prompt for text in ("Be brief", "Try again", "Go on"))
        assert said(server, history, tools=[WEATHER])["role"] == "assistant"


def test_embeddings(bin_dir, hub_model):
    import torch
    from transformers import AutoModel, AutoTokenizer

    folder = hub_model("sentence-transformers/all-MiniLM-L6-v2")
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    ids = [tokenizer(text, split_special_tokens=True).input_ids for text in TEXTS]
    with torch.no_grad():
        expected = np.array([model(torch.tensor([row])).last_hidden_state[0].mean(0).numpy() for row in ids])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)

    with serving(bin_dir, folder, "--embeddings", "--pooling", "mean", "-c", 64) as server:
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="none")
        packed = client.embeddings.create(model="any", input=TEXTS)
        assert packed.usage.prompt_tokens == sum(map(len, ids))
        for rows in [
            [item.embedding for item in packed.data],
            [item.embedding for item in client.embeddings.create(model="any", input=ids, encoding_format="float").data],
            [item["embedding"][0] for item in server.post("/embedding", content=TEXTS)],
            ollama.Client(server.url).embed("any", TEXTS).embeddings,
        ]:
            assert (np.array(rows) * expected).sum(1) == pytest.approx(1, abs=1e-4)
        assert server.post("/v1/embeddings", 400, input="a " * 100)["error"]["n_prompt_tokens"] == 102
        assert server.post("/api/embed", input="a " * 100, truncate=True) == server.post("/api/embed", input="a " * 62)
        assert server.post("/v1/embeddings", 400, input="a", dimensions=8)["error"]["param"] == "dimensions"
        assert "cannot generate" in server.post(CHAT, 501, messages=user("Hi"))["error"]["message"]


def test_reranking(bin_dir, checkpoint):  # noqa: F811
    folder, query, documents = checkpoint(labels=1), "the wind", ["came down", "so warm in the valley", "nobody"]
    expected = transformers_scores(folder, [(query, document) for document in documents])[:, 0]
    with serving(bin_dir, folder, "--rerank", "-c", 0) as server:
        results = server.post("/v1/rerank", query=query, documents=documents, top_n=2, return_documents=True)["results"]
        assert [result["index"] for result in results] == list(np.argsort(-expected)[:2])
        for result in results:
            assert result["relevance_score"] == pytest.approx(expected[result["index"]], abs=0.02)
            assert result["document"]["text"] == documents[result["index"]]
