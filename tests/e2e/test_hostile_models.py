"""Small model files that ask for endless time or memory, or for files outside their folder."""

import json
import os
import resource

import pytest
import synthetic_gguf
from serving import TINY

TOKENIZER = {"model": {"vocab": {"a": 0, "b": 1}, "merges": []}, "pre_tokenizer": {"type": "ByteLevel"}}
LARGEST = 2**31 - 1


@pytest.fixture
def confined(wayra):
    """Runs the program, which is killed if it takes 2 GiB of data or a minute of processor time."""

    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    return lambda *arguments, status=1: wayra(*arguments, status=status, preexec_fn=confine, timeout=600)


@pytest.fixture
def run_with(confined, tmp_path):
    def run(keys, status=1):
        path = tmp_path / "model.gguf"
        pairs = synthetic_gguf.metadata(TINY, "Q8_0") | keys
        synthetic_gguf.write_listed(path, pairs, list(synthetic_gguf.tensors(TINY, "Q8_0")), synthetic_gguf.weights, 0)
        return confined("run", "-m", path, "-dev", "cpu", "-t", 1, "-c", 256, "-n", 2, "-p", "Hi", status=status).stderr

    return run


@pytest.mark.parametrize(
    "key",
    "block_count embedding_length feed_forward_length vocab_size attention.head_count attention.head_count_kv "
    "attention.key_length rope.dimension_count nextn_predict_layers".split(),
)
def test_a_huge_count_is_named(run_with, key):
    assert f"llama.{key} is {LARGEST}" in run_with({f"llama.{key}": LARGEST})


@pytest.mark.parametrize(
    "key",
    [
        "llama.context_length",
        "llama.attention.sliding_window",
        "general.sampling.top_k",
        "general.sampling.penalty_last_n",
    ],
)
def test_a_huge_allowance_costs_nothing(run_with, key):
    run_with({key: LARGEST, "general.sampling.penalty_repeat": 1.1}, status=0)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deeper than"),
        ("{{ 'Z' * 6000 * 10000 }}", "the output has 60000000 bytes"),
        ("{% set r = range(99999) %}{{ ''.format(" + "*r, " * 1000 + ") }}", "allocates more than"),
        ("{% include '/etc/hostname' %}", "include"),
    ],
    ids=["loop", "recursion", "output", "arguments", "include"],
)
def test_a_template_is_stopped(run_with, template, message):
    assert message in run_with({"tokenizer.chat_template": template})


def test_a_long_special_token_is_refused(run_with):
    tokens = synthetic_gguf.vocabulary(TINY.vocab)
    assert "the limit is 512" in run_with({"tokenizer.ggml.tokens": [*tokens[:-1], "a" * 4000 + "b"]})


@pytest.fixture
def tokenize(confined, tmp_path):
    def run(status=1, **files):
        for name, content in ({"tokenizer": TOKENIZER} | files).items():
            (tmp_path / f"{name}.json").write_text(content if isinstance(content, str) else json.dumps(content))
        return confined("tokenize", "-m", tmp_path, "-p", "ab", "--ids", status=status)

    return run


@pytest.mark.parametrize("name", ["tokenizer_config.json", "chat_template.json", "chat_template.jinja"])
def test_a_pipe_or_a_device_is_not_read(tokenize, tmp_path, name):
    os.mkfifo(tmp_path / name)
    assert f"{name} is not a regular file" in tokenize().stderr
    (tmp_path / name).unlink()
    (tmp_path / name).symlink_to("/dev/zero")
    assert f"{name} is not a regular file" in tokenize().stderr


def test_tokenizer_files_have_limits(tokenize):
    steps = {"type": "Sequence", "processors": [{"type": "ByteLevel"}] * 65}
    assert "65 processors; the limit is 64" in tokenize(tokenizer=TOKENIZER | {"post_processor": steps}).stderr
    assert "whole number" in tokenize(tokenizer={"model": {"vocab": {"a": 1e300}}}).stderr
    assert "is not a token's id" in tokenize(tokenizer_config={"added_tokens_decoder": {"[" * 99: {}}}).stderr
    assert "limit of 8388608 values" in tokenize(config="[" + "{}," * 5_000_000 + "0]").stderr


def test_many_end_tokens_take_linear_time(tokenize):
    many = 2_000_000  # comparing each with those before it would pass the limit
    tokenizer = TOKENIZER | {"added_tokens": [{"id": many, "content": "<end>"}]}
    assert tokenize(0, tokenizer=tokenizer, config={"eos_token_id": list(range(many))}).stdout == "[0, 1]\n"
