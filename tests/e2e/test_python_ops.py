"""wayra.ops against PyTorch and NumPy."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
import torch
import torch.nn.functional as F

ROW_OPS = {
    "silu": F.silu,
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "gelu_erf": F.gelu,
    "relu": F.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softplus": F.softplus,
    "norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "rms_norm": lambda x: F.rms_norm(x, x.shape[-1:], eps=1e-5),
    "l2_norm": lambda x: F.normalize(x, dim=-1),
    "sum_rows": lambda x: x.sum(-1),
    "mean": lambda x: x.mean(-1),
    "argmax": lambda x: x.argmax(-1),
    "cumsum": lambda x: x.cumsum(-1),
    "softmax": lambda x: x.softmax(-1),
    "argsort": lambda x: x.argsort(dim=-1, stable=True),
}


@pytest.fixture(scope="module")
def ops(package):
    return importlib.import_module("wayra.ops")


@pytest.fixture(scope="module")
def on(ops, device):
    return {"device": ops.Device(device[1], threads=2)}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def layouts():
    x = normal(3, 4, 37)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1)
    yield from [x, x.T, x[::-1, 1::2, ::-3], x[1, 2], x[:0], np.broadcast_to(x[:, :1], (2, 3, 5, 37)), unaligned]
    yield from [x.astype(">f4"), x.astype(np.float64), x.astype(np.float16).T, np.arange(-3, 4)]


def check(actual, expected, tolerance=1e-5):
    expected = np.asarray(expected)
    tolerance = 2e-3 if actual.dtype == np.float16 else tolerance
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ROW_OPS)
def test_an_op_on_any_layout(ops, on, name):
    for x in layouts():
        check(getattr(ops, name)(x, **on), ROW_OPS[name](torch.tensor(x.astype(np.float64, order="C"))))


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
def test_arithmetic_broadcasts(ops, on, name):
    half = normal(7).astype(np.float16)
    for a, b in [(normal(3, 1, 7), normal(5, 1)), (2.5, normal(4, 3).T), (half, normal(2, 7)), (half, half), (1, 2)]:
        check(getattr(ops, name)(a, b, **on), getattr(np, name)(a, b))


def test_sorting_and_rows(ops, on):
    x = normal(50, 6).T
    check(ops.argsort(x, falling=True, **on), np.argsort(-x))
    check(ops.top_k(x, 3, **on), np.argsort(-x)[:, :3])
    for ids in [2, [], [[5, 0, 5]], np.ones((1, 2, 1, 2), np.uint8)]:
        check(ops.get_rows(x, ids, **on), x[np.array(ids, int)])


def test_products(ops, on):
    for a, b in [(normal(5, 33), normal(7, 33).T), (normal(2, 1, 5, 8), normal(3, 8, 4)), (normal(3, 0), normal(0, 2))]:
        check(ops.matmul(a, b, **on), a @ b, 2e-2)
    for x in [normal(33), normal(2, 3, 33)]:
        check(ops.linear(x, normal(7, 33), **on), x @ normal(7, 33).T, 2e-2)


@pytest.mark.parametrize("format", ["Q8_0", "Q4_0", "F16"])
def test_a_weight_holds_what_gguf_quantizes(ops, on, format):
    values, x, kind = normal(64, 48).T, normal(2, 3, 64), gguf.GGMLQuantizationType[format]
    stored = gguf.quantize(values.copy(), kind)
    exact = gguf.dequantize(stored, kind)
    for data in (stored, stored.tobytes()):
        weight = ops.Weight(data, format, shape=(48, 64), **on)
        check(ops.get_rows(weight, range(48)), exact)
        check(ops.linear(x, weight), x @ exact.T, 0.15)
    held = ops.get_rows(ops.Weight(values, format.lower(), **on), range(48))
    assert np.square(held - values).sum() <= 1.01 * np.square(exact - values).sum()


def test_rope(ops, on):
    x, positions = normal(3, 2, 8), np.array([0, 7, 100])
    turns = np.exp(1j * positions[:, None, None] * 500 ** (-np.arange(4) / 4))
    adjacent, halves = x.view(np.complex64) * turns, (x[..., :4] + 1j * x[..., 4:]) * turns
    check(ops.rope(x, positions, base=500, **on), adjacent.view(np.float64), 1e-4)
    check(ops.rope(x, positions, base=500, halves=True, **on), np.concatenate([halves.real, halves.imag], -1), 1e-4)


@pytest.mark.parametrize("options", [{}, {"causal": False, "scale": 0.3}, {"window": 9}])
def test_attention(ops, on, options):
    q, k, v = normal(2, 5, 4, 32).swapaxes(1, 2), normal(2, 2, 70, 32), normal(2, 2, 70, 16)
    behind = np.arange(65, 70)[:, None] - np.arange(70)
    mask = torch.tensor((behind >= 0) & (behind < options.get("window", 70))) if options.get("causal", True) else None
    expected = F.scaled_dot_product_attention(
        *map(torch.tensor, (q, k, v)), mask, scale=options.get("scale"), enable_gqa=True
    )
    check(ops.attention(q, k, v, **options, **on), expected, 1e-2)


def test_threads_share_a_device(ops, on):
    def product(size):
        return ops.linear(np.ones(32), ops.Weight(np.ones((size, 32)), "F32", **on)).sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(product, range(1, 40))) == list(range(32, 32 * 40, 32))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda ops: ops.linear(normal(2, 5), normal(3, 4)), ValueError, r"MUL_MAT of F32 \[4, 3\].*last axis"),
        (lambda ops: ops.matmul(normal(2, 5), normal(3, 4)), ValueError, r"\(2, 5\) and \(3, 4\)"),
        (lambda ops: ops.add(normal(2), normal(3)), ValueError, "broadcast"),
        (lambda ops: ops.relu(normal(1, 1, 1, 1, 1)), ValueError, "4 axes, not 5"),
        (lambda ops: ops.relu([1j]), TypeError, "complex128"),
        (lambda ops: ops.top_k([1, 2], 3), ValueError, "no 3 elements"),
        (lambda ops: ops.get_rows(normal(2, 2), [2**32]), ValueError, "from 0 to 1"),
        (lambda ops: ops.Weight(normal(2, 48), "Q4_K"), ValueError, "whole blocks of 256"),
        (lambda ops: ops.Weight(b"abc", "Q8_0", shape=(1, 32)), ValueError, "takes 34 bytes"),
        (lambda ops: ops.Weight(normal(2, 32), "Q9"), ValueError, "'Q9' is no weight format"),
        (lambda ops: ops.linear([1], ops.Weight([[1]], "F32"), device="reference"), ValueError, "the weight is on"),
        (lambda ops: ops.relu([1], device="tpu"), RuntimeError, "unknown device 'tpu'"),
    ],
)
def test_a_mistake_names_its_cause(ops, call, error, words):
    with pytest.raises(error, match=words):
        call(ops)
