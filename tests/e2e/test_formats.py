"""quantize, inspect and devices, against llama.cpp's programs and the gguf package."""

import ctypes
import os
import re
import resource
import shutil
import struct
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

BLOCK_FORMATS = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
READ_FORMATS = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0"]
MIXES = ["F32", "F16", "BF16", "Q3_K_S", "Q3_K_L", "Q4_K_S", "Q4_K_M", "Q5_K_S", "q5_k_m", *BLOCK_FORMATS]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def llama(program, *arguments):
    done = subprocess.run(
        [f"llama-{program}", *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def write(path, tensors, layers=1, family="llama", raw_type=None, **settings):
    """Writes a file with just the keys that llama-quantize reads."""
    writer = gguf.GGUFWriter(path, family)
    sizes = {"context_length": 64, "embedding_length": 256, "feed_forward_length": 256, "attention.head_count": 8}
    for key, value in {"block_count": layers, **sizes, **settings}.items():
        writer.add_uint32(f"{family}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_layer_norm_eps(1e-5)
    for name, values in tensors.items():
        writer.add_tensor(name, values, raw_dtype=raw_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_matrices(path, matrices, **options):
    return write(
        path, {f"blk.{i}.ffn_up.weight": matrix for i, matrix in enumerate(matrices)}, len(matrices), **options
    )


def write_model(path, layers=10, width=256, tied=False, family="llama", experts=0, kv_heads=8):
    """A model's tensors under their real names, with few rows each."""
    shapes = {"token_embd": (2, width), "output_norm": (width,)} | ({} if tied else {"output": (2, width)})
    layer = {"attn_norm": (width,), "attn_output": (2, width)}
    if family == "gpt2":
        shapes["position_embd"] = (2, width)
        layer["attn_qkv"] = (2, width)
    else:
        layer |= {"attn_q": (2, width), "attn_k": (2, width), "attn_v": (2, width)}
    if experts:
        layer |= {"ffn_gate_inp": (2, width), "ffn_up_exps": (experts, 2, width), "ffn_down_exps": (experts, 2, width)}
    else:
        layer |= {"ffn_up": (2, width), "ffn_down": (2, width)}
    shapes |= {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    tensors = {f"{name}.weight": random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    settings = {"attention.head_count_kv": kv_heads}
    if experts:
        settings |= {"expert_count": experts, "expert_used_count": 2}
    return write(path, tensors, layers, family, **settings)


def decoded(path):
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}


def types(path):
    reader = gguf.GGUFReader(path)
    keys = {key: reader.fields[key].contents() for key in ("general.file_type", "general.quantization_version")}
    return keys | {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "in.gguf")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


@pytest.mark.parametrize("name", ["F16", "BF16", *BLOCK_FORMATS, *READ_FORMATS])
def test_dequantization_equals_the_gguf_package(wayra, tmp_path, out, name):
    blocks = np.random.default_rng(1).integers(0, 256, (2000, gguf.GGML_QUANT_SIZES[Type[name]][1]), np.uint8)
    with np.errstate(all="ignore"):
        blocks = blocks[np.isfinite(gguf.dequantize(blocks, Type[name])).all(axis=1)][:1024].reshape(4, -1)
    wayra(
        "quantize",
        "--allow-requantize",
        write_matrices(tmp_path / "in.gguf", [blocks], raw_type=Type[name]),
        out,
        "F32",
    )
    assert gguf.GGUFReader(out).tensors[0].data.tobytes() == gguf.dequantize(blocks, Type[name]).tobytes()


def dequantized_by_wayra(wayra, tmp_path, type_id, blocks, block_length):
    """For types that the gguf package cannot write: the bytes go in as I8, and the header is then changed."""
    source = write_matrices(tmp_path / "in.gguf", [blocks.view(np.int8)])
    rows, block_bytes = blocks.shape
    headers = struct.pack("<QQI", block_bytes, rows, Type.I8), struct.pack("<QQI", block_length, rows, type_id)
    source.write_bytes(source.read_bytes().replace(*headers))
    wayra("quantize", "--allow-requantize", source, tmp_path / "out.gguf", "F32")
    return gguf.GGUFReader(tmp_path / "out.gguf").tensors[0].data


@pytest.mark.parametrize(
    ("name", "type_id", "length", "size"), [("mxfp4", 39, 32, 17), ("nvfp4", 40, 64, 36), ("q1_0", 41, 128, 18)]
)
def test_dequantization_equals_libggml(wayra, tmp_path, name, type_id, length, size):
    ggml = ctypes.CDLL(Path(shutil.which("llama-quantize")).parents[1] / "lib" / "libggml-base.so")
    blocks = np.random.default_rng(1).integers(0, 256, (4000, size), np.uint8)
    expected = np.empty((len(blocks), length), np.float32)
    getattr(ggml, f"dequantize_row_{name}")(blocks.ctypes, expected.ctypes, ctypes.c_int64(expected.size))
    finite = np.isfinite(expected).all(axis=1)
    assert (
        dequantized_by_wayra(wayra, tmp_path, type_id, blocks[finite], length).tobytes() == expected[finite].tobytes()
    )


def test_q2_0_is_read_as_documented(wayra, tmp_path):
    """The pinned oracles are older than this type."""
    blocks = np.frombuffer(np.float16(0.5).tobytes() + bytes([0b11_10_01_00] * 15 + [0b00_00_00_11]), np.uint8)
    expected = [-0.5, 0, 0.5, 1] * 15 + [1, -0.5, -0.5, -0.5]
    assert dequantized_by_wayra(wayra, tmp_path, 42, np.stack([blocks] * 2), 64).tolist() == [expected] * 2


@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_floats_round_as_in_the_gguf_package(wayra, tmp_path, out, name):
    random = np.random.default_rng(2)
    values = (random.standard_normal((99, 101)) * 2.0 ** random.integers(-30, 13, (99, 101))).astype(np.float32)
    wayra("quantize", write_matrices(tmp_path / "in.gguf", [values]), out, name)
    assert gguf.GGUFReader(out).tensors[0].data.tobytes() == gguf.quantize(values, Type[name]).tobytes()


OVERRIDES = [["--pure"], ["--output-tensor-type", "q5_1"], ["--token-embedding-type", "f16"], ["--leave-output-tensor"]]
TYPE_CASES = [
    *[({}, mix, []) for mix in MIXES],
    *[
        ({"width": 96, "tied": True}, mix, [])
        for mix in ("Q4_K_S", "Q4_K_M", "Q5_K_M", "Q4_0", "F16", "Q2_K", "IQ4_XS")
    ],
    *[({"layers": 4, "tied": tied}, "Q4_K_M", flags) for tied in (False, True) for flags in OVERRIDES],
    *[({"layers": 80, "kv_heads": 1}, mix, []) for mix in ("Q4_K_M", "Q3_K_S")],
    *[({"layers": 16, "kv_heads": 2}, mix, []) for mix in ("Q2_K", "Q3_K_M", "IQ4_XS")],
    *[({"experts": 8}, mix, []) for mix in ("Q4_K_M", "Q2_K", "Q3_K_L", "IQ4_NL")],
    ({"family": "gpt2", "tied": True}, "Q4_K_M", []),
]


@pytest.mark.parametrize(("shape", "mix", "flags"), TYPE_CASES, ids=str)
def test_types_equal_llama_quantize(wayra, tmp_path, out, shape, mix, flags):
    source = write_model(tmp_path / "in.gguf", **shape)
    wayra("quantize", *flags, source, out, mix, 1)
    llama("quantize", *flags, source, tmp_path / "peer.gguf", mix, 1)
    assert types(out) == types(tmp_path / "peer.gguf")


def test_rows_that_hold_no_whole_blocks_become_f16(wayra, tmp_path, out):
    wayra("quantize", write_model(tmp_path / "in.gguf", layers=2, width=40), out, "Q4_K_M")
    assert {t.tensor_type for t in gguf.GGUFReader(out).tensors if len(t.shape) == 2} == {Type.F16}


@pytest.fixture(scope="module")
def real_weights(hub_model, tmp_path_factory):
    """The first rows of every third matrix of two real models."""
    from safetensors import safe_open

    samples = []
    for name in (SMOL, "distilbert/distilgpt2"):
        with safe_open(hub_model(name) / "model.safetensors", "pt") as file:
            names = [key for key in file.keys() if len(file.get_slice(key).get_shape()) == 2]  # noqa: SIM118
            for key in names[::3]:
                matrix = file.get_tensor(key)
                rows = matrix.T[:32] if ".c_" in key else matrix[:32]  # GPT-2 stores its layers transposed
                samples.append(rows.float().numpy().reshape(-1, 256))
    return write_matrices(tmp_path_factory.mktemp("real") / "in.gguf", samples)


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_error_is_below_llama_quantize_for_every_tensor(wayra, real_weights, tmp_path, out, name):
    wayra("quantize", "--pure", real_weights, out, name, 1)
    llama("quantize", "--pure", real_weights, tmp_path / "peer.gguf", name, 1)
    ours, peers = decoded(out), decoded(tmp_path / "peer.gguf")
    for key, exact in decoded(real_weights).items():
        assert 0 < np.square(ours[key] - exact).sum() <= np.square(peers[key] - exact).sum(), key


def importance_for(model):
    """For each matrix and expert, mean squares of the inputs that are as uneven as a real model's."""
    random = np.random.default_rng(3)
    matrices = [t for t in gguf.GGUFReader(model).tensors if t.name.startswith("blk.") and t.data.ndim > 1]
    return {
        t.name: random.lognormal(
            0, 1.5, (t.data.size // t.data.shape[-2] // t.data.shape[-1], t.data.shape[-1])
        ).astype(np.float32)
        for t in matrices
    }


def write_imatrix(path, importance):
    """In the legacy format, which llama-imatrix still writes on request."""
    entries = [
        struct.pack("<i", len(name)) + name.encode() + struct.pack("<ii", 1, values.size) + values.tobytes()
        for name, values in importance.items()
    ]
    path.write_bytes(struct.pack("<i", len(entries)) + b"".join(entries) + struct.pack("<ii", 7, 4) + b"text")
    return path


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_weighted_error_is_below_llama_quantize_for_every_tensor(wayra, real_weights, tmp_path, out, name):
    importance = importance_for(real_weights)
    flags = ["--pure", "--imatrix", write_imatrix(tmp_path / "imatrix.dat", importance), real_weights]
    wayra("quantize", *flags, out, name, 1)
    llama("quantize", *flags, tmp_path / "peer.gguf", name, 1)
    ours, peers = decoded(out), decoded(tmp_path / "peer.gguf")
    for key, exact in decoded(real_weights).items():
        ours_error, peers_error = ((np.square(side[key] - exact) * importance[key]).sum() for side in (ours, peers))
        assert 0 < ours_error <= peers_error, key


@pytest.mark.parametrize("mix", ["Q2_K_S", "Q4_0", "IQ4_XS"])
def test_an_imatrix_changes_types_and_metadata_as_in_llama_quantize(wayra, model, tmp_path, out, mix):
    flags = ["--imatrix", write_imatrix(tmp_path / "imatrix.dat", importance_for(model)), model]
    wayra("quantize", *flags, out, mix, 1)
    llama("quantize", *flags, tmp_path / "peer.gguf", mix, 1)
    assert types(out) == types(tmp_path / "peer.gguf")
    ours, peers = (gguf.GGUFReader(path).fields for path in (out, tmp_path / "peer.gguf"))
    for key in ("dataset", "entries_count", "chunks_count"):
        assert ours[f"quantize.imatrix.{key}"].contents() == peers[f"quantize.imatrix.{key}"].contents()


def test_each_expert_has_its_own_importance(wayra, tmp_path, out):
    source = write_model(tmp_path / "in.gguf", layers=1, experts=3)
    name = "blk.0.ffn_up_exps.weight"
    importance = np.zeros((3, 256), np.float32)  # no token reached the last
    importance[0, 0::16] = importance[1, 5::16] = 1
    wayra("quantize", "--imatrix", write_imatrix(tmp_path / "imatrix.dat", {name: importance}), source, out, "Q4_1")
    errors = np.square(decoded(out)[name] - decoded(source)[name])
    usual = errors[2].mean()
    assert usual < 0.01
    assert max(errors[0, :, 0::16].mean(), errors[1, :, 5::16].mean()) < usual / 20


def test_both_formats_of_llama_imatrix_lower_the_error(wayra, converted, tmp_path, out):
    model = converted("distilbert/distilgpt2", "F16")
    new, old = tmp_path / "new.gguf", tmp_path / "old.dat"
    text = Path(__file__).parents[2] / "bench" / "sample_text.txt"
    common = ["-m", model, "-c", 32, "-b", 32, "-t", 1]
    llama("imatrix", *common, "-f", text, "--chunks", 1, "--no-ppl", "-o", new)
    llama("imatrix", *common, "--in-file", new, "--output-format", "dat", "-o", old)
    name = "blk.2.ffn_down.weight"
    importance = decoded(new)[f"{name}.in_sum2"]
    exact = np.random.default_rng(4).standard_normal((8, importance.size), np.float32)
    source = write(tmp_path / "in.gguf", {name: exact, "blk.2.ffn_up.weight": exact[:, :768].copy()}, 3)

    def error(*flags):
        wayra("quantize", *flags, source, out, "Q4_K_S")
        return (np.square(decoded(out)[name] - exact) * importance).sum()

    weighted = error("--imatrix", new)
    assert error("--imatrix", old, "--include-weights", "blk.2.") == pytest.approx(weighted, rel=1e-3)
    assert weighted < 0.8 * error("--imatrix", new, "--exclude-weights", "ffn_down")


@pytest.mark.parametrize(
    ("entries", "cut", "words"),
    [
        (
            {"blk.0.ffn_up.weight": np.ones(128, np.float32)},
            0,
            "has 128 values for blk.0.ffn_up.weight, which needs 256",
        ),
        ({"blk.0.ffn_up.weight": np.full(256, np.nan, np.float32)}, 0, "entry for blk.0.ffn_up.weight holds nan"),
        ({"blk.0.ffn_up.weight": np.ones(256, np.float32)}, 100, "cut short"),
        ({"other.weight": np.ones(256, np.float32)}, 0, "has no entry for any tensor"),
        ({}, 0, "holds no importance matrix"),
    ],
)
def test_a_wrong_imatrix_is_named(wayra, model, tmp_path, out, entries, cut, words):
    path = write_imatrix(tmp_path / "imatrix.dat", entries)
    os.truncate(path, path.stat().st_size - cut)
    assert words in wayra("quantize", "--imatrix", path, model, out, "Q4_K_M", status=1).stderr
    assert not out.exists()


def test_llama_cpp_runs_a_converted_folder(wayra, hub_model, out):
    wayra("quantize", hub_model(SMOL), out, "Q4_K_M")
    prompt = "The capital of France is"
    assert "Paris" in llama("completion", "-m", out, "-p", prompt, "-n", 4, "--temp", 0, "-no-cnv", "-c", 256, "-t", 1)
    # 30 layers of keys and values, 3 heads of 64, in f16
    assert re.search(r"KV cache +90.00 MiB", wayra("inspect", "-m", out, "-c", 4096).stdout)


def test_a_tensor_of_many_pieces_does_not_depend_on_threads(wayra, tmp_path, out):
    values = np.random.default_rng(3).standard_normal((3001, 1440), np.float32)
    source = write_matrices(tmp_path / "in.gguf", [values])
    wayra("quantize", source, out, "Q8_0", 1)
    wayra("quantize", source, tmp_path / "threads.gguf", "Q8_0", 3)
    assert out.read_bytes() == (tmp_path / "threads.gguf").read_bytes()
    assert np.abs(decoded(out)["blk.0.ffn_up.weight"] - values).max() < np.abs(values).max() / 127


@pytest.mark.parametrize("flags", [[], ["--no-tensor-first-split"]], ids=str)
def test_splits_give_what_the_whole_file_gives(wayra, model, tmp_path, out, flags):
    llama("gguf-split", "--split-max-tensors", 30, *flags, model, tmp_path / "part")
    parts = sorted(tmp_path.glob("part-*"))
    assert len(parts) > 2
    wayra("quantize", model, tmp_path / "whole.gguf", "Q5_K_M")
    wayra("quantize", parts[0], out, "Q5_K_M")
    assert out.read_bytes() == (tmp_path / "whole.gguf").read_bytes()


def test_version_2_loads_and_metadata_is_kept(wayra, model, out):
    with model.open("r+b") as file:
        file.write(b"GGUF\2")
    wayra("quantize", model, out, "F32")
    np.testing.assert_equal(decoded(out), decoded(model))
    written = gguf.GGUFReader(out).fields
    for key, field in gguf.GGUFReader(model).fields.items():
        if not key.startswith("GGUF."):
            assert (written[key].types, written[key].contents()) == (field.types, field.contents())


def test_a_killed_quantize_leaves_the_old_file(bin_dir, tmp_path, out):
    # Its progress lines overfill the pipe, so it cannot finish.
    source = write_matrices(tmp_path / "in.gguf", [np.ones((2, 32), np.float32)] * 3000)
    out.write_text("old")
    with subprocess.Popen([bin_dir / "wayra", "quantize", source, out, "Q4_0"], stderr=subprocess.PIPE) as process:
        while b"blk.9." not in (line := process.stderr.readline()):
            assert line
        process.kill()
    assert process.returncode < 0
    assert out.read_text() == "old"
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return  # this file system has no nameless files, so a temporary one stays
    assert sorted(tmp_path.iterdir()) == [source, out]


def test_a_failed_write_is_an_error_and_leaves_nothing(wayra, model, tmp_path, out):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))

    done = wayra("quantize", model, out, "F32", status=1, preexec_fn=limit, restore_signals=False)
    assert "out.gguf: File too large" in done.stderr
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(
    ("value", "mix", "words"),
    [(np.nan, "Q4_K", "NaN"), (np.inf, "F32", "infinity"), (7e4, "F16", "too large"), (1e30, "Q6_K", "too large")],
)
def test_a_weight_that_cannot_be_stored_is_an_error(wayra, tmp_path, out, value, mix, words):
    matrices = np.ones((2, 40, 256), np.float32)
    matrices[1, 39, 7] = value
    source = write_matrices(tmp_path / "in.gguf", matrices)
    assert re.search(
        f"error: tensor blk.1.ffn_up.weight .*{words}", wayra("quantize", source, out, mix, status=1).stderr
    )
    assert list(tmp_path.iterdir()) == [source]


def test_quantize_loses_no_weights_by_default(wayra, model, tmp_path, out):
    os.link(model, tmp_path / "alias.gguf")
    assert "is the input" in wayra("quantize", model, tmp_path / "alias.gguf", "Q8_0", status=1).stderr
    wayra("quantize", model, out, "Q8_0")
    assert "--allow-requantize" in wayra("quantize", out, tmp_path / "again.gguf", "Q4_0", status=1).stderr


def test_a_dry_run_writes_nothing(wayra, model, out):
    assert re.search(r"output.weight .* F32 -> Q6_K", wayra("quantize", "--dry-run", model, out, 15).stdout)
    assert not out.exists()


@pytest.mark.parametrize(
    ("flags", "mix", "words"),
    [
        ([], "IQ3_XS", "IQ3_XS is not a supported mix"),
        (["--include-weights", "attn"], "Q4_0", "requires --imatrix"),
        (["--tensor-type=attn_q=q8_0"], "Q4_0", "--tensor-type is not supported"),
        (["--keep-split"], "Q4_0", "--keep-split is not supported"),
        (["--output-tensor-type", "iq2_s"], "Q4_0", "iq2_s is not a type that can be written"),
    ],
)
def test_what_quantize_lacks_is_named(wayra, model, out, flags, mix, words):
    assert words in wayra("quantize", *flags, model, out, mix, status=2).stderr


def test_inspect_shows_an_unknown_family_and_escapes_its_names(wayra, tmp_path):
    path = write(tmp_path / "in.gguf", {"odd\x1b[2J\n": np.ones((2, 8), np.float16)}, family="new\x1b")
    shown = wayra("inspect", path).stdout
    assert re.search(r"odd\\x1b\[2J\\n +F16 +\[8, 2\] +32 B", shown)
    assert re.search(r"new\\x1b.block_count +uint32 +1", shown)
    assert "cannot be run" in shown
    assert "\x1b" not in shown


def test_inspect_lists_a_folder_of_an_unknown_family(wayra, tmp_path):
    from safetensors.numpy import save_file

    save_file({"encoder.weight": np.ones((2, 8), np.float32)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"model_type": "new"}')
    assert re.search(r"encoder.weight +F32 +\[8, 2\].*cannot be run", wayra("inspect", tmp_path).stdout, re.DOTALL)


def test_devices_lists_the_host(wayra):
    assert re.search(r"^reference .*GiB", wayra("devices").stdout, re.MULTILINE)
