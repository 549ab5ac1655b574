"""Models split between devices, KV cache types, and later turns on windowed and hybrid models."""

import functools
import re

import pytest
from on_runtime import RUNTIMES
from serving import serving
from test_models import TEXT, TOKENS, checkpoint, edited, logits, relative_error  # noqa: F401

EXACT = ["-ctk", "f32", "-ctv", "f32", "-t", 1]


@pytest.fixture(scope="module")
def gguf(checkpoint, wayra):  # noqa: F811
    @functools.cache
    def convert(variant):
        path = checkpoint(variant)[0] / "model.gguf"
        wayra("quantize", path.parent, path, "F32")
        return path

    return convert


def skip_without(wayra, *names):
    if missing := set(names) - set(re.findall(r"^\w+(?= )", wayra("devices").stdout, re.MULTILINE)):
        pytest.skip(f"there is no device {missing.pop()}")


def divergence(wayra, model, base, *flags):
    done = wayra("perplexity", "-m", model, "--kl-divergence", "--kl-divergence-base", base, *EXACT, *flags)
    return float(re.search(r"Mean\s+KLD:\s+(\S+)", done.stdout)[1])


@pytest.fixture(scope="module")
def placed(gguf, wayra):
    """Checks a prompt and a reply against those of the CPU alone, and returns the plan."""

    def reply(variant, *flags):
        job = ["-p", TEXT * 2, "-n", 8, "-c", 256, "--temp", 0, "--ignore-eos", "--raw"]
        return wayra("run", "-m", gguf(variant), *job, *EXACT, *flags, errors="replace")

    @functools.cache
    def undivided(variant):
        base = gguf(variant).with_name("base")
        job = ["-p", TEXT * 8, "-c", 128, "--chunks", 1, "--kl-divergence-base", base]
        wayra("perplexity", "-m", gguf(variant), *job, *EXACT, "-dev", "cpu")
        return base, reply(variant, "-dev", "cpu").stdout

    def check(variant, *flags):
        base, text = undivided(variant)
        assert divergence(wayra, gguf(variant), base, *flags) < 1e-4
        done = reply(variant, *flags)
        assert done.stdout == text
        return [line.split(";")[0] for line in done.stderr.splitlines() if "of weights" in line]

    return check


# One GPU may stand in for two.
@pytest.mark.parametrize("devices", ["reference,cpu", "cuda0,cuda0", "cuda0,opencl0", "vulkan0,cuda0"])
@pytest.mark.parametrize("variant", ["qwen35moe", "gemma4_small"])
def test_two_devices(variant, devices, placed, wayra):
    pair = devices.split(",")
    skip_without(wayra, *pair)
    first, second = placed(variant, "-dev", devices, "-ts", "1,2" if variant == "qwen35moe" else "1,1")
    assert re.fullmatch(rf"{pair[0]}: .*layers 0-[02]", first)
    assert re.fullmatch(rf"{pair[1]}: layers (1-1|3-4), output", second)


def test_two_software_gpus(placed, wayra, monkeypatch):
    """One driver is opened twice: PoCL and lavapipe bring versions of LLVM that crash in one process."""
    runtime = RUNTIMES["lavapipe"]
    if not runtime.is_installed():
        pytest.skip(f"lavapipe is missing; run: {runtime.install}")
    for name, value in runtime.variables.items():
        monkeypatch.setenv(name, value)
    skip_without(wayra, "vulkan0")
    assert placed("qwen3moe", "-dev", "vulkan0,vulkan0", "-ts", "1,2", "--n-cpu-moe", 1) == [
        "vulkan0: layers 0-0 but for their experts",
        "vulkan0: layers 1-1, output",
        "cpu: embeddings, the experts of layers 0-0",
    ]


@pytest.mark.parametrize(
    ("flags", "on_device", "on_cpu"),
    [
        ("-ngl 2", "layers 1-1, output", "embeddings, layers 0-0"),
        ("-ngl 1", "output", "embeddings, layers 0-1"),
        ("-ncmoe 1", "layers 0-0 but for their experts, layers 1-1, output", "embeddings, the experts of layers 0-0"),
        ("-ngl 99 -cmoe", "layers 0-1 but for their experts, output", "embeddings, the experts of layers 0-1"),
    ],
)
@pytest.mark.parametrize("name", ["reference", "cuda0"])
def test_layers_and_experts_on_the_cpu(name, flags, on_device, on_cpu, placed, wayra):
    skip_without(wayra, name)
    assert placed("qwen3moe", "-dev", name, *flags.split()) == [f"{name}: {on_device}", f"cpu: {on_cpu}"]


@pytest.mark.parametrize("flags", ["-sm none -mg 1", "-ts 0,1"])
def test_one_of_two_devices(flags, placed):
    assert placed("qwen3moe", "-dev", "cpu,reference", *flags.split()) == ["reference: all layers"]


def test_a_smaller_device_loses_experts_and_then_layers(placed):
    limits = [8, 5.5, 5, 4.5, 4, 3.5, 3]
    plans = [placed("qwen3moe", "-dev", "reference", "--device-memory", limit) for limit in limits]
    assert plans[0] == ["reference: all layers"]
    stages = [("the experts" in plan[-1]) + 2 * bool(re.search(r"(:|,) layers", plan[-1])) for plan in plans]
    assert stages.index(1) < min(index for index, stage in enumerate(stages) if stage >= 2), plans


def test_the_context_shrinks_to_fit_and_a_given_one_is_refused(edited_context, wayra):
    flags = ["run", "-m", edited_context, "-p", "The", "-n", 2, "-dev", "reference", "--device-memory", 32]
    log = wayra(*flags, errors="replace").stderr
    assert "reference: all layers" in log
    assert 4096 <= int(re.search(r"the context is (\d+) tokens", log)[1]) < 32768
    assert "lower the context size" in wayra(*flags, "-c", 65536, "-ngl", 99, status=1).stderr


@pytest.fixture
def edited_context(edited):  # noqa: F811
    return edited("qwen3moe", {"max_position_embeddings": 65536})


def test_more_layers_than_fit_are_refused(gguf, wayra):
    flags = ["-p", "The", "-dev", "reference", "--device-memory", 1, "-ngl", 99]
    assert "leave -ngl out" in wayra("run", "-m", gguf("qwen3moe"), *flags, status=1).stderr


def test_layers_that_do_not_fit_are_placed_if_tensors_are_overridden(placed):
    capped = ["qwen3moe", "-dev", "reference", "--device-memory", 4]
    assert placed(*capped, "-ngl", 99, "-ot", "exps=CPU") == placed(*capped) != ["reference: all layers"]


def test_bench_runs_each_placement(gguf, wayra):
    flags = ["-p", 8, "-n", 2, "-d", 70, "-r", 2, "-t", 1, "-dev", "reference", "-ngl", "2,99", "-ctk", "q8_0"]
    rows = wayra("bench", "-m", gguf("qwen35moe"), *flags, "-o", "jsonl").stdout.splitlines()
    assert ['"reference+cpu"' in row for row in rows] == [True, True, False, False]
    assert all('"type_k":"q8_0"' in row for row in rows)


@pytest.mark.parametrize(
    ("keys", "values", "tolerance"),
    [("bf16", "q8_0", 0.05), ("q8_0", "f16", 0.05), ("f32", "q4_0", 0.3), ("q4_0", "q4_0", 0.6)],
)
def test_cache_types(keys, values, tolerance, device, checkpoint, logits):  # noqa: F811
    folder, expected = checkpoint("qwen3")
    actual = logits(folder, TOKENS, [*device, "--value-cache", values], keys, (37, 30, 0))
    assert 1e-4 < relative_error(actual, expected, 0.5) < tolerance


@pytest.mark.parametrize("variant", ["qwen35", "gemma4_small"])
def test_later_turns_compute_only_new_tokens(variant, gguf, bin_dir):
    prompt = [int(token) for token in TOKENS]
    with serving(bin_dir, gguf(variant), *EXACT, "-c", 512, "--cache-tokens", 32768) as server:

        def turn(tokens, cached, count=4):
            fields = {"ignore_eos": True, "return_tokens": True}
            answer = server.complete(tokens, count, **fields)
            assert answer["timings"]["cache_n"] == cached
            assert answer["tokens"] == server.complete(tokens, count, cache_prompt=False, **fields)["tokens"]
            return answer["tokens"]

        reply = turn(prompt, 0, 60)
        turn([*prompt, *reply, 5, 6, 7], 192)
        turn([*prompt[:-3], *reply[40:], 5, 6, 7], 128)
