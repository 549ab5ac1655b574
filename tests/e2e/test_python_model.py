"""wayra.Model against the program and `transformers`."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import GREETING, REASONING

CPU = {"device": "cpu", "threads": 1}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def model(package, chat_model):
    with package.Model(chat_model, context=8192, **CPU) as model:
        yield model


@pytest.fixture(scope="module")
def printed(wayra, chat_model):
    return lambda *flags: wayra("run", "-m", chat_model, "-dev", "cpu", "-t", 1, "-c", 512, "-n", 12, *flags).stdout


def test_chat_gives_the_programs_text_whole_and_streamed(model, printed):
    reply = model.chat("Describe Peru.", temperature=0, max_tokens=12)
    assert f"{reply}\n" == printed("-p", "Describe Peru.", "--temp", 0)
    assert (reply.finish, reply.generated_tokens) == ("max_tokens", 12)
    stream = model.chat([{"role": "user", "content": "Describe Peru."}], stream=True, temperature=0, max_tokens=12)
    pieces = list(stream)
    assert len(pieces) > 6 and "".join(pieces) == stream.result().text == reply.text


def test_a_sampled_prompt_gives_the_programs_text(model, printed):
    reply = model.generate("Once upon", seed=7, temperature=1.5, top_k=np.int64(20), repeat_penalty=1.25, max_tokens=12)
    assert reply.text == printed(
        "--raw", "-p", "Once upon", "-s", 7, "--temp", 1.5, "--top-k", 20, "--repeat-penalty", 1.25
    )


def test_reasoning_and_endings(package, scripted_model):
    model = package.Model(scripted_model, context=128, **CPU)
    thoughts = []
    reply = model.chat("Hi", temperature=0, on_reasoning=thoughts.append)
    assert (reply.text, reply.reasoning, "".join(thoughts), reply.finish) == (GREETING, REASONING, REASONING, "end")
    stopped = model.chat("Hi", temperature=0, stop="é, w")
    assert (stopped.text, stopped.finish) == ("Hello caf", "stop")
    assert model.generate("#", temperature=0).text == "bad \ufffd byte"
    assert model.chat("Hi", ignore_eos=True).finish == "context_full"


def test_a_stream_that_is_closed_or_dropped_frees_the_model(model):
    with model.generate("Once", stream=True, ignore_eos=True) as stream:
        first = next(stream)
    assert list(stream) == [] and stream.result().finish == "cancelled" and stream.result().text.startswith(first)
    for _ in model.generate("Once", stream=True, ignore_eos=True):
        break
    assert model.generate("Once", max_tokens=2).generated_tokens == 2  # it runs one reply at a time


def test_threads_share_a_model_and_a_stream_outlives_it(package, chat_model):
    with package.Model(chat_model, context=512, parallel=4, **CPU) as model, ThreadPoolExecutor(4) as pool:
        texts = set(pool.map(lambda _: model.generate("Once", temperature=0, max_tokens=6).text, range(6)))
        stream = model.generate("Once", stream=True, temperature=0, max_tokens=6)
    assert texts == {"".join(stream)}
    with pytest.raises(ValueError, match="closed"):
        model.tokenize("a")


def test_tokens_are_the_programs_and_come_back(model, wayra, chat_model):
    text = "<|im_start|>Añay, 世界 🦙\r\n  end"
    ids = model.tokenize(text, spell_control=True)
    assert ids == json.loads(wayra("tokenize", "-m", chat_model, "-p", text, "--ids").stdout)
    assert model.detokenize(np.array(ids), spell_control=True) == text
    assert model.detokenize(ids) == text.removeprefix("<|im_start|>")
    assert model.detokenize(model.tokenize(text)) == text


def test_embeddings_are_those_of_transformers(package, hub_model):
    import torch
    from transformers import AutoModel, AutoTokenizer

    texts = ["Describe Peru.", "Once upon a time, 世界"]
    tokenizer, oracle = AutoTokenizer.from_pretrained(hub_model(ENCODER)), AutoModel.from_pretrained(hub_model(ENCODER))
    means = [oracle(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in texts]
    expected = torch.nn.functional.normalize(torch.cat(means)).detach().numpy()

    model = package.Model(repository=ENCODER, context=16, **CPU)
    assert model.info == package.ModelInfo("bert", "cpu", 16, 30522, 384, has_chat_template=False)
    np.testing.assert_allclose(model.embed(iter(texts)), expected, atol=2e-3, strict=True)
    np.testing.assert_allclose(model.embed(texts[1]), expected[1], atol=2e-3, strict=True)
    assert model.embed([]).shape == (0, 384)
    with pytest.raises(package.TooLongError, match=r"texts\[1\] has 22 tokens"):
        model.embed(["a", "a " * 20])
    with pytest.raises(package.UnsupportedError, match="cannot generate"):
        model.chat("Hi")


def test_a_load_reports_and_ends_with_its_callbacks_exception(package, chat_model, caplog):
    shares = []
    with caplog.at_level(logging.WARNING, "wayra"):
        package.Model(chat_model, context=9000, on_progress=lambda job, share: shares.append(share), **CPU)
    assert shares and all(0 <= share <= 1 for share in shares)
    assert "trained on a context of 8192" in caplog.text
    with pytest.raises(ZeroDivisionError):
        package.Model(chat_model, on_progress=lambda job, share: 1 / 0, **CPU)


def test_a_failed_load_names_its_cause(package, chat_model, tmp_path):
    with pytest.raises(package.Error, match=r"absent\ufffd\.gguf"):
        package.Model(tmp_path / "absent\udcff.gguf")
    with pytest.raises(package.Error, match="unknown device 'tpu'"):
        package.Model(chat_model, device="tpu")
    with pytest.raises(ValueError, match="either `path` or `repository`"):
        package.Model()
    with pytest.raises(ValueError, match="context must be from 1"):
        package.Model(chat_model, context=2**40)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda model: model.chat([]), ValueError, "no messages"),
        (lambda model: model.chat(["Hi"]), ValueError, r"messages\[0\] must be a dict"),
        (lambda model: model.chat([{"role": "user", "content": None}]), TypeError, r"content of messages\[0\]"),
        (lambda model: model.chat("a\0b"), ValueError, "NUL"),
        (lambda model: model.chat("\ud800"), UnicodeEncodeError, "surrogate"),
        (lambda model: model.chat("Hi", temprature=0), TypeError, "no option 'temprature'"),
        (lambda model: model.chat("Hi", top_k="4"), TypeError, "top_k cannot be '4'"),
        (lambda model: model.chat("Hi", temperature=float("nan")), ValueError, "temp"),
        (lambda model: model.chat("Hi", max_tokens=0), ValueError, "max_tokens must be from 1"),
        (lambda model: model.generate("a " * 9000), RuntimeError, "9001 tokens.*8192"),
        (lambda model: model.embed("Hi"), RuntimeError, "no embedding"),
        (lambda model: model.detokenize([10**6]), ValueError, "token 1000000"),
    ],
)
def test_a_mistake_names_its_cause(model, call, error, words):
    with pytest.raises(error, match=words):
        call(model)
