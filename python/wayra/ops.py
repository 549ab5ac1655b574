"""Tensor ops on NumPy arrays of any strides, run on any device. A row lies along the last axis.

Each call copies its arrays to the device, and gives a new array. Arithmetic is float32.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._arguments import count, text

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int32]


class Device:
    """A device by its name, such as "cpu", "cuda" or "vulkan1"; by default the fastest. Calls on it take turns."""

    name: str

    def __init__(self, name: str | None = None, *, threads: int | None = None) -> None:
        self._device = _native.open_device(text(name or "", "device"), count(threads, "threads"))
        self.name = self._device.name()


Where = Device | str | None

_named_device = functools.cache(Device)
os.register_at_fork(after_in_child=_named_device.cache_clear)


class Weight:
    """A constant matrix [outputs, inputs] that stays on a device, in a GGUF format such as "Q4_K".

    `data` is the numbers to quantize; or, given a `shape`, the bytes that a GGUF file holds.
    """

    device: Device
    shape: tuple[int, ...]

    def __init__(
        self, data: ArrayLike | bytes, format: str, *, shape: Sequence[int] | None = None, device: Where = None
    ) -> None:
        if shape is None:
            dense = _floats(data, np.float32)
        else:
            dense = np.frombuffer(data if isinstance(data, bytes) else np.ascontiguousarray(data).data, np.uint8)
        self.shape = dense.shape if shape is None else tuple(count(extent, "an extent") for extent in shape)
        if len(self.shape) != 2:
            raise ValueError(f"a weight is a matrix, but this has the shape {self.shape}")
        self.device = _device(device)
        self._weight = self.device._device.weight(text(format, "format"), self.shape, dense)


def _device(device: Where) -> Device:
    return device if isinstance(device, Device) else _named_device(device)


def _floats(x: ArrayLike, dtype: DTypeLike | None = None) -> Floats:
    """Dense and aligned, in float32 unless it is float16 and no `dtype` is given."""
    array = np.asarray(x)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"an array must hold real numbers, not {array.dtype}")
    return np.require(array, dtype or (np.float16 if array.dtype.type is np.float16 else np.float32), ("C", "A"))


def _indices(x: ArrayLike, name: str, end: int) -> Indices:
    array = np.asarray(x)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    if array.size and not 0 <= array.min() <= array.max() < end:
        raise ValueError(f"{name} must be from 0 to {end - 1}, but are from {array.min()} to {array.max()}")
    return np.require(array, np.int32, ("C", "A"))


def _run(name: str, device: Where, operands: Sequence[NDArray[Any] | Weight], *numbers: float) -> NDArray[Any]:
    """The result has as many axes as the operand with the most. Only the first operand may be a Weight."""
    weight = operands[0] if isinstance(operands[0], Weight) else None
    if weight and device not in (None, weight.device, weight.device.name) and _device(device) is not weight.device:
        raise ValueError(f"the weight is on {weight.device.name}; leave out `device`")
    arrays = [operand for operand in operands if not isinstance(operand, Weight)]
    runner = weight.device if weight else _device(device)
    result = runner._device.run(name, arrays, [float(number) for number in numbers], weight._weight if weight else None)
    return result.reshape(result.shape[result.ndim - max(len(operand.shape) for operand in operands) :])


def _binary(name: str, a: ArrayLike, b: ArrayLike, device: Where) -> Floats:
    left, right = _floats(a), _floats(b)
    np.broadcast_shapes(left.shape, right.shape)
    return _run(name, device, [left.astype(np.result_type(left, right), copy=False), right])


def _reduce(name: str, x: ArrayLike, device: Where) -> NDArray[Any]:
    result = _run(name, device, [_floats(x)])
    return result.reshape(result.shape[:-1])


def add(a: ArrayLike, b: ArrayLike, *, device: Where = None) -> Floats:
    return _binary("add", a, b, device)


def subtract(a: ArrayLike, b: ArrayLike, *, device: Where = None) -> Floats:
    return _binary("subtract", a, b, device)


def multiply(a: ArrayLike, b: ArrayLike, *, device: Where = None) -> Floats:
    return _binary("multiply", a, b, device)


def divide(a: ArrayLike, b: ArrayLike, *, device: Where = None) -> Floats:
    return _binary("divide", a, b, device)


def silu(x: ArrayLike, *, device: Where = None) -> Floats:
    return _run("silu", device, [_floats(x)])


def gelu(x: ArrayLike, *, device: Where = None) -> Floats:
    """The tanh form."""
    return _run("gelu", device, [_floats(x)])


def gelu_erf(x: ArrayLike, *, device: Where = None) -> Floats:
    return _run("gelu_erf", device, [_floats(x)])


def relu(x: ArrayLike, *, device: Where = None) -> Floats:
    return _run("relu", device, [_floats(x)])


def tanh(x: ArrayLike, *, device: Where = None) -> Floats:
    return _run("tanh", device, [_floats(x)])


def sigmoid(x: ArrayLike, *, device: Where = None) -> Floats:
    return _run("sigmoid", device, [_floats(x)])


def softplus(x: ArrayLike, *, device: Where = None) -> Floats:
    return _run("softplus", device, [_floats(x)])


def norm(x: ArrayLike, epsilon: float = 1e-5, *, device: Where = None) -> Floats:
    """Each row less its mean, over sqrt(variance + epsilon)."""
    return _run("norm", device, [_floats(x)], epsilon)


def rms_norm(x: ArrayLike, epsilon: float = 1e-5, *, device: Where = None) -> Floats:
    """Each row over sqrt(mean square + epsilon)."""
    return _run("rms_norm", device, [_floats(x)], epsilon)


def l2_norm(x: ArrayLike, epsilon: float = 1e-12, *, device: Where = None) -> Floats:
    """Each row over max(its length, epsilon)."""
    return _run("l2_norm", device, [_floats(x)], epsilon)


def sum_rows(x: ArrayLike, *, device: Where = None) -> Floats:
    return _reduce("sum_rows", x, device)


def mean(x: ArrayLike, *, device: Where = None) -> Floats:
    return _reduce("mean", x, device)


def argmax(x: ArrayLike, *, device: Where = None) -> Indices:
    return _reduce("argmax", x, device)


def cumsum(x: ArrayLike, *, device: Where = None) -> Floats:
    return _run("cumsum", device, [_floats(x, np.float32)])


def softmax(x: ArrayLike, *, device: Where = None) -> Floats:
    """A row that is all -inf gives zeros."""
    return _run("softmax", device, [_floats(x, np.float32)])


def argsort(x: ArrayLike, *, falling: bool = False, device: Where = None) -> Indices:
    """Equal elements keep their order, and NaN comes last in either direction."""
    return _run("argsort", device, [_floats(x, np.float32)], falling)


def top_k(x: ArrayLike, k: int, *, device: Where = None) -> Indices:
    """The indices of each row's k largest, falling."""
    return _run("top_k", device, [np.atleast_1d(_floats(x, np.float32))], count(k, "k", 0))


def linear(x: ArrayLike, weight: ArrayLike | Weight, *, device: Where = None) -> Floats:
    """x @ weight.T, for x [..., inputs] and a weight [outputs, inputs]."""
    rows, matrix = _floats(x, np.float32), _matrix(weight, "weight")
    return _run("linear", device, [matrix, rows]).reshape(*rows.shape[:-1], matrix.shape[0])


def matmul(a: ArrayLike, b: ArrayLike, *, device: Where = None) -> Floats:
    """a @ b, for matrices or stacks of them, which are broadcast."""
    left, right = np.asarray(a), np.asarray(b)
    if min(left.ndim, right.ndim) < 2 or left.shape[-1] != right.shape[-2]:
        raise ValueError(f"matmul takes [..., m, k] and [..., k, n], not {left.shape} and {right.shape}")
    left = np.broadcast_to(left, np.broadcast_shapes(left.shape[:-2], right.shape[:-2]) + left.shape[-2:])
    return _run("linear", device, [_floats(right.swapaxes(-1, -2)), _floats(left, np.float32)])


def get_rows(table: ArrayLike | Weight, ids: ArrayLike, *, device: Where = None) -> Floats:
    """table[ids], for a matrix. It gives the values that a Weight holds."""
    matrix = _matrix(table, "table")
    rows = _indices(ids, "ids", matrix.shape[0])
    return _run("get_rows", device, [matrix, rows.reshape(-1)]).reshape(*rows.shape, matrix.shape[1])


def rope(
    x: ArrayLike, positions: ArrayLike, *, base: float = 10000, halves: bool = False, device: Where = None
) -> Floats:
    """Turns x [tokens, heads, size] by each token's position. Pairs are adjacent, or with `halves` NeoX's."""
    heads = _floats(x, np.float32)
    if heads.ndim != 3 or np.shape(positions) != heads.shape[:1]:
        raise ValueError(f"rope takes [tokens, heads, size] and [tokens], not {heads.shape} and {np.shape(positions)}")
    frequencies = _floats(_native.rope_frequencies(heads.shape[-1], float(base)))
    return _run("rope", device, [heads, _indices(positions, "positions", 2**31), frequencies], halves)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    causal: bool = True,
    window: int | None = None,
    scale: float | None = None,
    device: Where = None,
) -> Floats:
    """Each is [batch, heads, tokens, size], or its last axes; k and v may have fewer heads.

    If `causal`, the queries stand for the last keys, and each sees the last `window` up to its own, or all of them.
    """
    numbers = [causal, count(window, "window"), *([] if scale is None else [scale])]
    return _run("attention", device, [_floats(q), _floats(k), _floats(v)], *numbers)


def _matrix(x: ArrayLike | Weight, name: str) -> Floats | Weight:
    matrix = x if isinstance(x, Weight) else _floats(x)
    if len(matrix.shape) != 2:
        raise ValueError(f"{name} must be a matrix, but has the shape {matrix.shape}")
    return matrix
