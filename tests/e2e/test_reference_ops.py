"""Every op of the reference back end against PyTorch, on the operands of the cases of `wayra ops test`."""

import json
import subprocess
from collections import defaultdict

import gguf
import numpy as np
import pytest
import torch
from torch.nn import functional as F

PLAIN_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "I32": torch.int32}
TOLERANCES = {"F32": 1e-4, "F16": 1e-3, "BF16": 8e-3, "I32": 0}
PAGE = 64


class Stored:
    """A tensor as the driver lists it. PyTorch's axes are in the opposite order."""

    def __init__(self, layout, memory):
        self.type, self.shape, self.strides = layout["type"], layout["shape"][::-1], layout["strides"][::-1]
        self.memory = memory

    def load(self):
        if self.type in PLAIN_TYPES:
            flat = torch.frombuffer(bytearray(self.memory), dtype=PLAIN_TYPES[self.type])
        else:
            flat = torch.tensor(
                gguf.dequantize(np.frombuffer(self.memory, np.uint8), gguf.GGMLQuantizationType[self.type])
            )
        return flat.as_strided(self.shape, self.strides).to(torch.int64 if self.type == "I32" else torch.float64)

    def store(self, x):
        """What `x` becomes in this type."""
        if self.type == "I32":
            return x.double().nan_to_num(0).clamp(-(2**31), 2**31 - 1).long()
        if self.type in PLAIN_TYPES:
            return x.float().to(PLAIN_TYPES[self.type]).double()
        kind = gguf.GGMLQuantizationType[self.type]
        return torch.tensor(gguf.dequantize(gguf.quantize(x.float().contiguous().numpy(), kind), kind)).double()


def get_rows(table, ids):
    ids = ids[0, ..., None]
    inside = (ids >= 0) & (ids < table.shape[2])
    return torch.take_along_dim(table, ids * inside, 2) * inside


def set_rows(x, ids, table):
    for (b, a, row), target in np.ndenumerate(ids[0].numpy()):
        if 0 <= target < table.shape[2]:
            table[b, a, target] = x[b, a, row]
    return table


def cache_append(x, slots, cache):
    slots = slots.flatten()
    cache[slots // PAGE, :, slots % PAGE] = x[0]
    return cache


def matmul(a, x):
    for axis in (0, 1):
        a = a.repeat_interleave(x.shape[axis] // a.shape[axis], axis)
    return x @ a.mT


def expert_matmul(experts, x, ids):
    return get_rows(torch.einsum("enk,tuk->tuen", experts[0], x[0].expand(-1, ids.shape[3], -1)), ids[0, :, ..., None])


def rotate(x, angles, halves, magnitude=1):
    """`angles` is [tokens, pairs]."""
    pairs = angles.shape[1]
    first, second = (
        (slice(0, pairs), slice(pairs, 2 * pairs)) if halves else (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
    )
    turned = torch.complex(x[..., first], x[..., second]) * magnitude * torch.exp(1j * angles[:, None].double())
    x[..., first], x[..., second] = turned.real, turned.imag
    return x


def rope(parameters, x, positions, frequencies, axes=None):
    axes = torch.zeros_like(frequencies).long() if axes is None else axes * ((axes >= 0) & (axes < positions.shape[2]))
    return rotate(x, positions[0, 0, axes.flatten()].T.float() * frequencies.flatten().float(), *parameters)


def rope_on_axes(x, axes):
    positions = (3 + 7 * torch.arange(15)).view(3, 5)
    return rotate(x, positions[axes].T * 500 ** (-torch.arange(8) / 8), halves=True)


def paged_attention(parameters, q, keys, values, positions, row_starts, page_starts, pages, sinks=None):
    scale, window, causal, cap = parameters
    results = []
    for sequence, first_page in enumerate(page_starts.flatten()):
        rows = slice(*row_starts.flatten()[sequence : sequence + 2])
        own = positions.flatten()[rows, None]
        cached = torch.arange(max(own[0, 0] - int(window) + 1, 0) if window else 0, own[-1, 0] + 1)
        k, v = (
            cache[pages.flatten()[first_page + cached // PAGE], :, cached % PAGE].transpose(0, 1)
            for cache in (keys, values)
        )
        k, v = (x.repeat_interleave(q.shape[2] // x.shape[0], 0) for x in (k, v))
        scores = scale * q[0, rows].transpose(0, 1) @ k.mT
        if cap:
            scores = cap * torch.tanh(scores / cap)
        if causal:
            scores.masked_fill_((cached > own) | (cached <= own - (window or np.inf)), -np.inf)
        if sinks is not None:
            scores = torch.cat([scores, sinks.view(-1, 1, 1).expand(-1, len(own), 1)], 2)
        results.append((scores.softmax(2)[..., : len(cached)] @ v).transpose(0, 1))
    return torch.cat(results)


def recur(row_starts, loads, saves, states, advance):
    """`advance(state, rows)` gives the outputs of those rows and the state after them. Slots are the first axis."""
    row_starts, saves, outputs = row_starts.flatten().tolist(), saves.flatten(), []
    for begin, end, load in zip(row_starts, row_starts[1:], loads.flatten(), strict=False):
        state = states[load].clone() if load >= 0 else torch.zeros_like(states[0])
        outputs.append(advance(state, slice(begin, end))[0])
        for row in range(begin, end):
            if saves[row] >= 0:
                states[saves[row]] = advance(state, slice(begin, row + 1))[1]
    return torch.cat(outputs), states


def convolution(x, taps, row_starts, loads, saves, states):
    def advance(state, rows):
        history = torch.cat([state, x[0, 0, rows]])
        return F.conv1d(history.T, taps[0, 0, :, None], groups=x.shape[3]).T, history[-len(state) :]

    return recur(row_starts, loads, saves, states[0], advance)


def delta_rule(parameters, q, k, v, log_decay, beta, row_starts, loads, saves, states):
    from transformers.models.qwen3_next.modeling_qwen3_next import l2norm, torch_recurrent_gated_delta_rule

    epsilon, tiled = parameters
    group = v.shape[2] // q.shape[2]
    q, k = (l2norm(x.tile(group, 1) if tiled else x.repeat_interleave(group, 2), eps=epsilon) for x in (q, k))

    def advance(state, rows):
        parts = (x[:, rows] for x in (q, k, v, log_decay[0], beta[0]))
        output, after = torch_recurrent_gated_delta_rule(*parts, state[None], output_final_state=True)
        return output[0], after[0]

    return recur(row_starts, loads, saves, states, advance)


def order(x, falling):
    return (-x if falling else x).sort(dim=3, stable=True).indices  # NaN sorts last


def mask(logits, masks, index):
    tokens = torch.arange(logits.shape[3])
    for row, chosen in zip(logits[0, 0], index.flatten(), strict=True):
        if 0 <= chosen < masks.shape[2]:
            row[masks[0, 0, chosen, tokens // 32] >> tokens % 32 & 1 == 0] = -np.inf
    return logits


def sample(logits, settings):
    drawn = []
    for row, ids, words in zip(logits[0, 0], order(logits, True)[0, 0], settings[0, 0].int(), strict=True):
        top_p, min_p, temperature, uniform = words[1:].view(torch.float32).tolist()
        odds = row[ids[: words[0]]].softmax(0)
        kept = ids[: int(((odds.cumsum(0) - odds < top_p) & (odds >= min_p * odds[0]) & (odds > 0)).sum())]
        if not row.max().isfinite():
            drawn.append(-1)
        else:
            drawn.append(kept[((row[kept] / (temperature or 1)).softmax(0).cumsum(0) <= uniform).sum()])
    return torch.tensor(drawn)


def attention(q, k, v, causal):
    visible = torch.ones(q.shape[2], k.shape[2], dtype=bool).tril(k.shape[2] - q.shape[2]) if causal else None
    return F.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True)


def acc(a, b):
    a = a.contiguous()
    a.as_strided(b.shape, (0, 60, 6, 2), 7).add_(b)
    return a


# Of the inputs alone.
FUNCTIONS = {
    "ADD": torch.add,
    "MUL": torch.mul,
    "SUB": torch.sub,
    "DIV": torch.div,
    "SWIGLU_OAI": lambda a, b: F.silu(1.702 * a.clamp(max=7)) / 1.702 * (b.clamp(-7, 7) + 1),
    "SILU": F.silu,
    "GELU": lambda x: F.gelu(x, approximate="tanh"),
    "GELU_ERF": F.gelu,
    "GELU_QUICK": lambda x: x * torch.sigmoid(1.702 * x),
    "TANH": torch.tanh,
    "RELU": F.relu,
    "ELU": F.elu,
    "SIGMOID": torch.sigmoid,
    "HARDSIGMOID": F.hardsigmoid,
    "HARDSWISH": F.hardswish,
    "SOFTPLUS": F.softplus,
    "EXP": torch.exp,
    "LOG": torch.log,
    "SIN": torch.sin,
    "COS": torch.cos,
    "SQR": torch.square,
    "SQRT": torch.sqrt,
    "ABS": torch.abs,
    "NEG": torch.neg,
    "SGN": torch.sign,
    "STEP": lambda x: torch.heaviside(x, x.new_zeros(1)),
    "SUM_ROWS": lambda x: x.sum(3),
    "MEAN": lambda x: x.mean(3),
    "ARGMAX": lambda x: order(x, True)[..., 0],
    "CUMSUM": lambda x: x.cumsum(3),
    "GET_ROWS": get_rows,
    "MUL_MAT": matmul,
    "MUL_MAT_ID": expert_matmul,
    "SOLVE_TRI": lambda lower, b: torch.linalg.solve_triangular(lower.tril(), b, upper=False),
    "SSM_CONV": convolution,
    "MASK": mask,
    "SAMPLE": sample,
    "CPY": lambda x: x,
    "concat": lambda a, b: torch.cat([a, b], 1),
    "pad": lambda x: F.pad(x, (1, 3, 0, 1, 2, 0, 0, 1)),
    "acc": acc,
    "sum": torch.sum,
    "group_norm": lambda x: F.group_norm(x, 2, eps=0.1),
    "glu": lambda x: F.glu(x.roll(3, 3)),
    "sections": lambda x: rope_on_axes(x, [0, 0, 0, 0, 1, 1, 2, 2]),
    "interleaved": lambda x: rope_on_axes(x, [0, 1, 2, 0, 1, 2, 0, 0]),
    "attention": lambda q, k, v: attention(q, k, v, causal=False),
    "causal": lambda q, k, v: attention(q, k, v, causal=True),
}

# Of the op's parameters, and then the inputs.
PARAMETRIC = {
    "LEAKY_RELU": lambda p, x: F.leaky_relu(x, p[0]),
    "SCALE": lambda p, x: p[0] * x + p[1],
    "CLAMP": lambda p, x: x.clamp(*p),
    "SOFTCAP": lambda p, x: p[0] * torch.tanh(x / p[0]),
    "NORM": lambda p, x: F.layer_norm(x, x.shape[3:], eps=p[0]),
    "RMS_NORM": lambda p, x: F.rms_norm(x, x.shape[3:], eps=p[0]),
    "L2_NORM": lambda p, x: F.normalize(x, dim=3, eps=p[0]),
    "SOFT_MAX": lambda p, x, hidden=0: (p[0] * x + hidden).softmax(3).nan_to_num(0),
    "TRI": lambda p, x: x.triu(int(p[0])).tril(int(p[1])),
    "ROPE": rope,
    "FLASH_ATTN_EXT": paged_attention,
    "GATED_DELTA_NET": delta_rule,
}

# Of the parameters, the inputs and what the output held before.
WRITING = {
    "FILL": lambda p, y: (p[0] + p[1] * torch.arange(y.shape[3], dtype=torch.float64)).expand(y.shape),
    "REPEAT": lambda _, x, y: x.repeat(*(whole // part for whole, part in zip(y.shape, x.shape, strict=True))),
    "ARGSORT": lambda p, x, y: order(x, p[0])[..., : y.shape[3]],
    "SET_ROWS": lambda _, *tensors: set_rows(*tensors),
    "CACHE_APPEND": lambda _, *tensors: cache_append(*tensors),
}


@pytest.fixture(scope="module")
def records(bin_dir):
    by_op = defaultdict(list)
    with subprocess.Popen([bin_dir / "reference_steps"], stdout=subprocess.PIPE) as driver:
        for line in driver.stdout:
            head = json.loads(line)
            tensors = [Stored(layout, driver.stdout.read(layout["bytes"])) for layout in head["tensors"]]
            by_op[head["op"]].append(([float(word) for word in head["parameters"].split()], tensors))
    assert driver.returncode == 0
    torch.set_num_threads(1)
    return by_op


def expected_of(op, parameters, inputs, before):
    tensors = [x.load() for x in inputs]
    if op in FUNCTIONS:
        return FUNCTIONS[op](*tensors)
    if op in PARAMETRIC:
        return PARAMETRIC[op](parameters, *tensors)
    if op == "CACHE_APPEND" and before.type == "F16":
        tensors[0] = tensors[0].clamp(-65504, 65504)
    if op in ("CACHE_APPEND", "SET_ROWS"):
        tensors[0] = before.store(tensors[0])
    return WRITING[op](parameters, *tensors, before.load())


def assert_matches(stored, expected, tolerance):
    if stored.type == "Q4_0":  # gguf-py rounds as if with a fused multiply-add, which settles some ties the other way
        assert (~stored.load().isclose(expected, 0, 0, equal_nan=True)).sum() <= 1 + expected.numel() // 1000
        return
    size = float(expected.nan_to_num(0, 0, 0).double().abs().mean())
    torch.testing.assert_close(stored.load(), expected, rtol=tolerance, atol=tolerance * size + 1e-30, equal_nan=True)


def test_every_op_has_an_oracle(records):
    assert set(records) == {*FUNCTIONS, *PARAMETRIC, *WRITING}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # unused slots of a cache hold NaN
@pytest.mark.parametrize("op", [*FUNCTIONS, *PARAMETRIC, *WRITING])
def test_op(records, op):
    # The decoders of formats newer than gguf-py are compared with libggml elsewhere.
    known = {*PLAIN_TYPES, *gguf.GGMLQuantizationType.__members__}
    steps = [(parameters, tensors) for parameters, tensors in records[op] if tensors[0].type in known]
    assert steps
    for parameters, tensors in steps:
        count = 2 if op in ("SSM_CONV", "GATED_DELTA_NET") else 1
        *inputs, before = tensors[:-count]
        results = expected_of(op, parameters, inputs, before)
        for result, stored in zip(results if count == 2 else [results], tensors[-count:], strict=True):
            expected = result.reshape(stored.shape)
            if op not in ("CACHE_APPEND", "SET_ROWS") and (op != "CPY" or inputs[0].type != stored.type):
                expected = stored.store(expected)
            assert_matches(stored, expected, 0 if op in ("CPY", *WRITING) else TOLERANCES[stored.type])
