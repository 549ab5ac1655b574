"""Other ways in which converters, old and new, have stored the same models.

Each function changes a file's settings, keyed without the architecture's name, and its tensors, outermost axis first.
"""

import gguf
import numpy as np


def rewrite_gguf(source, destination, rewrite):
    reader = gguf.GGUFReader(source)
    family = reader.fields["general.architecture"].contents()
    fields = {name.partition(".")[2]: field for name, field in reader.fields.items() if name.startswith(family + ".")}
    settings = {key: field.contents() for key, field in fields.items()}
    tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    rewrite(settings, tensors)

    writer = gguf.GGUFWriter(destination, family)
    for key, value in settings.items():
        writer.add_key_value(f"{family}.{key}", value, gguf.GGUFValueType.get_type(value))
    for name, value in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(value, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def join(tensors, parts, whole, combine=lambda *values: np.concatenate(values, axis=-2)):
    """In each layer that has the first of the parts."""
    ending = f".{parts[0]}.weight"
    layers = [name.removesuffix(ending) for name in tensors if name.endswith(ending)]
    assert layers
    for layer in layers:
        tensors[f"{layer}.{whole}.weight"] = combine(*(tensors.pop(f"{layer}.{part}.weight") for part in parts))


def unsplit_key_value_matrix(settings, tensors):
    def combine(keys, values):
        return np.concatenate([keys.transpose(0, 2, 1), values], axis=1).reshape(-1, values.shape[2])

    join(tensors, ["attn_k_b", "attn_v_b"], "attn_kv_b", combine)
    for key in ("attention.key_length", "attention.value_length"):
        settings[key] = settings.pop(f"{key}_mla")
    settings["attention.head_count_kv"] = settings["attention.head_count"]
    del settings["expert_gating_func"]


def grouped_delta_inputs(settings, tensors):
    groups = settings["ssm.group_count"]
    keys = groups * settings["ssm.state_size"]

    def combine(mixed, gate):
        parts = [part.reshape(groups, -1, gate.shape[1]) for part in [*np.split(mixed, [keys, 2 * keys]), gate]]
        return np.concatenate(parts, axis=1).reshape(-1, gate.shape[1])

    join(tensors, ["attn_qkv", "attn_gate"], "ssm_in", combine)


def joined_projections(_, tensors):
    join(tensors, ["attn_qkv", "attn_gate"], "attn_qkv_gate")
    join(tensors, ["ssm_beta", "ssm_alpha"], "ssm_beta_alpha")
    join(tensors, ["attn_q", "attn_k", "attn_v"], "attn_qkv")
    join(tensors, ["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps")


def drafting_layer(settings, tensors):
    tensors[f"blk.{settings['block_count']}.nextn.enorm.weight"] = np.ones(4)
    settings["block_count"] += 1
    settings["nextn_predict_layers"] = 1


def scaled_matrices(_, tensors):
    """As beside NVFP4 weights."""
    for name, weight in list(tensors.items()):
        if weight.ndim == 1 or any(part in name for part in ("token_embd", "ffn_gate_inp", "conv1d")):
            continue
        scale = 2.0 ** np.arange(1, 1 + (len(weight) if weight.ndim == 3 else 1))
        tensors[name] = weight / (scale[:, None, None] if weight.ndim == 3 else scale)
        tensors[name.replace(".weight", ".scale")] = scale
        tensors[name.replace(".weight", ".input_scale")] = 3 * scale


def unused_keys_and_values(_, tensors):
    for part in ("attn_k", "attn_v", "attn_k_norm"):
        tensors[f"blk.3.{part}.weight"] = tensors[f"blk.0.{part}.weight"]


def unstated_rope_truncation(settings, _):
    del settings["rope.scaling.yarn_truncate"]


OTHER_LAYOUTS = [
    ("deepseek_lite", unsplit_key_value_matrix),
    ("qwen3next", grouped_delta_inputs),
    ("qwen35moe", joined_projections),
    ("qwen35moe", scaled_matrices),
    ("qwen35", drafting_layer),
    ("gemma4_small", unused_keys_and_values),
    ("gpt_oss", unstated_rope_truncation),
]
