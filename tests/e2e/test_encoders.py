"""BERT's embeddings and scores against transformers' and llama.cpp's."""

import functools
import json
import shutil
import subprocess
import tempfile
import time

import gguf
import httpx
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from conftest import DEVICES
from test_models import TEXT, randomized, relative_error

WORDS = "the wind came down from mountains and nobody in valley could say why it was so warm sep [ ]".split()
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
CONTEXT = 200
SIZES = {"hidden_size": 128, "intermediate_size": 352, "num_hidden_layers": 2, "num_attention_heads": 4}

# Around the edges of pages; then more inputs, and more tokens, than one step takes.
LENGTHS = [1, 2, 63, 64, 65, CONTEXT, 129, 7] + [3] * 70 + [CONTEXT] * 3
POOLINGS = {
    "none": lambda rows: rows,
    "mean": lambda rows: rows.mean(0, keepdims=True),
    "cls": lambda rows: rows[:1],
    "last": lambda rows: rows[-1:],
}
F32 = ["--ctk", "f32"]


def random_ids(lengths, vocabulary):
    random = np.random.default_rng(0)
    return [random.integers(0, vocabulary, length).tolist() for length in lengths]


def random_text(seed, words):
    return " ".join(np.random.default_rng(seed).choice(WORDS, words))


INPUTS = random_ids(LENGTHS, len(VOCABULARY))
TEXTS = [random_text(words, words) for words in (1, 9, 70)]
PAIRS = [(random_text(1, query), random_text(2, document)) for query, document in [(1, 1), (5, 70), (90, 107), (66, 2)]]


def write_modules(folder, pooling, after=("Normalize",), path="1_Pooling"):
    modules = [("Transformer", ""), ("Pooling", path), *((name, f"2_{name}") for name in after)]
    listed = [{"path": place, "type": f"sentence_transformers.models.{name}"} for name, place in modules]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))


@functools.cache
def hidden_states(folder, inputs):
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        return [model(torch.tensor([ids])).last_hidden_state[0].numpy() for ids in inputs]


def transformers_rows(folder, inputs, pooling):
    return np.concatenate([POOLINGS[pooling](rows) for rows in hidden_states(folder, tuple(map(tuple, inputs)))])


def transformers_scores(folder, pairs):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return np.array([model(**tokenizer([q], [d], return_tensors="pt")).logits[0].numpy() for q, d in pairs])


def unit(rows, order=2):
    return rows / np.linalg.norm(rows, order, axis=1, keepdims=True)


def least_cosine(actual, expected):
    assert actual.shape == expected.shape
    return (unit(actual) * unit(expected)).sum(1).min()


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Gives the folder of a random model: with mean pooling, or with a classifier if it has labels."""
    torch.set_num_threads(1)

    @functools.cache
    def make(labels=0, dtype=torch.float32):
        folder = tmp_path_factory.mktemp("bert")
        config = transformers.BertConfig(
            vocab_size=len(VOCABULARY), max_position_embeddings=CONTEXT, num_labels=labels or 2, **SIZES
        )
        kind = transformers.BertForSequenceClassification if labels else transformers.BertModel
        randomized(kind(config)).to(dtype).save_pretrained(folder)
        transformers.BertTokenizer({word: index for index, word in enumerate(VOCABULARY)}).save_pretrained(folder)
        if not labels:
            write_modules(folder, {"pooling_mode_mean_tokens": True})
        return folder

    return make


@pytest.fixture
def copied(checkpoint, tmp_path):
    return shutil.copytree(checkpoint(), tmp_path / "bert")


@pytest.fixture
def embed(wayra):
    """Takes texts, pairs of texts or lists of ids. Gives all rows, or the error's text if `status` is not 0."""

    def run(model, inputs, *flags, rows=None, status=0):
        ids = isinstance(inputs[0], list)
        lines = [item if isinstance(item, str) else "\t".join(map(str, item)) for item in inputs]
        arguments = ["--model", model, *["--ids"] * ids, *flags]
        done = wayra(*arguments, program="embed_driver", input="\n".join(lines) + "\n", status=status)
        return done.stderr if status else np.array(done.stdout.split(), float).reshape(rows or len(inputs), -1)

    return run


@pytest.mark.parametrize("pooling", POOLINGS)
def test_embeddings_match_transformers(pooling, device, checkpoint, embed):
    expected = transformers_rows(checkpoint(), INPUTS, pooling)
    flags = [*device, "--pooling", pooling, "--norm", -1]
    assert relative_error(embed(checkpoint(), INPUTS, *flags, *F32, rows=len(expected)), expected) < 1e-4
    assert least_cosine(embed(checkpoint(), INPUTS, *flags, rows=len(expected)), expected) > 0.9999


def test_scores_match_transformers(device, checkpoint, embed):
    expected = transformers_scores(checkpoint(1), PAIRS)
    assert np.abs(embed(checkpoint(1), PAIRS, *device, *F32) - expected).max() < 1e-4
    assert np.abs(embed(checkpoint(1), PAIRS, *device) - expected).max() < 1e-2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_weights_alone_or_batched(dtype, device, checkpoint, embed):
    folder = checkpoint(0, dtype)
    batched = embed(folder, INPUTS[:8], *device, "--deterministic")
    assert least_cosine(batched, transformers_rows(folder, INPUTS[:8], "mean")) > 0.9999
    for index in (0, 4):
        assert np.array_equal(embed(folder, [INPUTS[index]], *device, "--deterministic")[0], batched[index])


@pytest.mark.parametrize(
    ("config", "after", "flags", "pooling", "scale"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, ["Normalize"], [], "cls", unit),
        ({"pooling_mode": "lasttoken"}, [], [], "last", lambda rows: rows),
        ({"pooling_mode": "mean"}, [], ["--norm", 1], "mean", lambda rows: unit(rows, 1)),
        ({"pooling_mode": "mean"}, [], ["--norm", 0], "mean", lambda rows: unit(rows, np.inf) * 32760),
    ],
)
def test_pooling_and_norm_follow_the_folder(config, after, flags, pooling, scale, copied, embed, wayra, tmp_path):
    write_modules(copied, config, after)
    wayra("quantize", copied, tmp_path / "model.gguf", "F32")
    expected = scale(transformers_rows(copied, INPUTS[:4], pooling))
    for model in (copied, tmp_path / "model.gguf"):
        assert relative_error(embed(model, INPUTS[:4], *F32, *flags), expected) < 1e-4


@pytest.mark.parametrize(
    ("modules", "changes", "message"),
    [
        ([{"pooling_mode_max_tokens": True}], {}, "1_Pooling/config.json sets pooling_mode_max_tokens"),
        ([{"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}], {}, "joins several poolings"),
        ([{}], {}, "chooses none of"),
        ([{"pooling_mode": "cls"}, ["Dense"]], {}, "modules.json sets type to 'sentence_transformers.models.Dense'"),
        ([{"pooling_mode": "cls"}, [], "../bert/1_Pooling"], {}, "not the name of a folder beside it"),
        ([{"pooling_mode": "cls"}, [], "3_Pooling"], {}, "3_Pooling/config.json"),
        ([{"pooling_mode": "cls"}], {"hidden_act": "relu"}, "sets hidden_act"),
        ([{"pooling_mode": "cls"}], {"is_decoder": True}, "sets is_decoder"),
        ([{"pooling_mode": "cls"}], {"position_embedding_type": "relative_key"}, "sets position_embedding_type"),
    ],
)
def test_refused_folder(modules, changes, message, copied, embed):
    write_modules(copied, *modules)
    (copied / "config.json").write_text(json.dumps(json.loads((copied / "config.json").read_text()) | changes))
    assert message in embed(copied, TEXTS, status=1)


@pytest.mark.parametrize(
    ("labels", "inputs", "flags", "message"),
    [
        (
            0,
            ["wind", "wind " * (CONTEXT - 1)],
            [],
            f"input 1 has {CONTEXT + 1} tokens, but the context holds {CONTEXT}",
        ),
        (1, [("wind " * 99, "wind " * 99)], [], f"input 0 has 201 tokens, but the context holds {CONTEXT}"),
        (0, [[1], []], [], "input 1 has no tokens"),
        (0, [[len(VOCABULARY)]], [], f"holds token {len(VOCABULARY)}"),
        (0, [[-1]], [], "holds token -1"),
        (0, PAIRS, ["--pooling", "rank"], "has no classifier"),
        (2, PAIRS, [], "has 2 labels"),
    ],
)
def test_refused_input(labels, inputs, flags, message, checkpoint, embed):
    assert message in embed(checkpoint(labels), inputs, *flags, status=1)


def test_oldest_spelling_of_a_checkpoint(checkpoint, copied, embed):
    tensors = {
        "bert." + name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): data
        for name, data in safetensors.numpy.load_file(copied / "model.safetensors").items()
    }
    heads = {name: np.ones(3, np.float32) for name in ("cls.predictions.bias", "cls.seq_relationship.weight")}
    safetensors.numpy.save_file(tensors | heads, copied / "model.safetensors")
    assert np.array_equal(embed(copied, TEXTS), embed(checkpoint(), TEXTS))


def test_text_spells_no_control_token(checkpoint, embed):
    assert np.array_equal(*embed(checkpoint(), ["wind [SEP] warm", "wind [ sep ] warm"]))
    assert np.array_equal(*embed(checkpoint(1), [("[SEP] wind", "so [SEP]"), ("[ sep ] wind", "so [ sep ]")]))


def test_classifier_without_its_pooler_only_embeds(checkpoint, embed, wayra, tmp_path):
    """Such is the file that llama.cpp's converter writes."""
    wayra("quantize", checkpoint(1), tmp_path / "whole.gguf", "F32")
    whole = gguf.GGUFReader(tmp_path / "whole.gguf")
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "bert")
    for name, field in whole.fields.items():
        if not name.startswith(("GGUF.", "general.")):
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in whole.tensors:
        if tensor.name not in ("cls.weight", "cls.bias"):
            writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert "not the pooler" in embed(tmp_path / "model.gguf", PAIRS, status=1)
    actual = embed(tmp_path / "model.gguf", INPUTS[:4], "--pooling", "cls")
    assert least_cosine(actual, transformers_rows(checkpoint(1), INPUTS[:4], "cls")) > 0.9999


def test_other_commands_on_an_encoder(checkpoint, wayra):
    for command in (["run", "-p", "wind"], ["perplexity", "-f", __file__], ["bench", "-p", 0]):
        assert "is an encoder" in wayra(*command, "-m", checkpoint(), status=1).stderr
    for labels in (0, 1):
        done = wayra("bench", "-m", checkpoint(labels), "-p", 20, "--streams", 3, "-embd", 1, "-r", 1, "-o", "json")
        assert [(row["n_prompt"], row["n_gen"]) for row in json.loads(done.stdout)] == [(20, 0)]


def test_a_layer_is_seven_steps(checkpoint, wayra):
    profile = wayra("bench", "-m", checkpoint(), "-p", 20, "-r", 1, "-dev", "cpu", "--profile").stdout
    steps = {
        line.split("%")[-1].strip(): int(line.split()[0]) for line in profile.split(" step\n")[1].strip().splitlines()
    }
    embedding = {"GET_ROWS F32 128": 3, "ADD F32 128": 2}
    assert steps.items() > embedding.items()
    assert steps["total"] == sum(embedding.values()) + 1 + 7 * SIZES["num_hidden_layers"]


def llama_cpp_embeddings(model, texts):
    """From its server, since llama-embedding often exits before it has printed them all."""
    with tempfile.TemporaryDirectory() as folder:  # pytest's paths are too long for a socket
        socket = f"{folder}/llama.sock"
        command = ["llama-server", "-m", model, "--embeddings", "--host", socket, "-t", "1"]
        client = httpx.Client(transport=httpx.HTTPTransport(uds=socket, retries=8), timeout=60)
        with subprocess.Popen(command) as server, client:
            try:
                while (
                    reply := client.post("http://localhost/v1/embeddings", json={"input": texts})
                ).status_code == 503:
                    time.sleep(0.05)
            finally:
                server.kill()
    return np.array([row["embedding"] for row in reply.raise_for_status().json()["data"]])


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp is not installed")
@pytest.mark.parametrize(("dtype", "mix"), [(torch.float32, "F32"), (torch.bfloat16, "F16"), (torch.float16, "Q8_0")])
def test_llama_cpp_agrees_on_converted_file(dtype, mix, checkpoint, embed, wayra, tmp_path):
    model = tmp_path / "model.gguf"
    wayra("quantize", checkpoint(0, dtype), model, mix)
    # llama.cpp uses the tanh form of GELU, and rounds activations to 8 bits for Q8_0.
    assert relative_error(embed(model, TEXTS), llama_cpp_embeddings(model, TEXTS)) < (3e-2 if mix == "Q8_0" else 3e-3)


def test_real_embeddings_match_transformers(hub_model, embed):
    folder = hub_model("sentence-transformers/all-MiniLM-L6-v2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = ["", "Ñandú", TEXT, TEXT * 8]
    texts.append(TEXT * 20 + "wind " * (512 - len(tokenizer(TEXT * 20).input_ids)))
    expected = unit(transformers_rows(folder, [[101], *tokenizer(texts).input_ids], "mean"))
    actual = np.concatenate([embed(folder, [[101]], *DEVICES["cpu"]), embed(folder, texts, *DEVICES["cpu"])])
    assert relative_error(actual, expected) < 1e-3


def test_real_scores_match_transformers(hub_model, embed):
    folder = hub_model("cross-encoder/ms-marco-MiniLM-L6-v2")
    pairs = [("Where did the wind come from?", text) for text in (TEXT, "Cats sleep a lot.", "", TEXT * 21)]
    assert np.abs(embed(folder, pairs, *DEVICES["cpu"]) - transformers_scores(folder, pairs)).max() < 1e-2
