"""`wayra tokenize` against the `tokenizers` package, llama.cpp and the public test cases."""

import json
import random
import subprocess

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

# Text on which llama.cpp agrees with the models' own tokenizers.
PLAIN = [
    *"the quick Brown FOX camelCaseWord don't I'LL we've 'tis 3.14 1234567 12 x86_64 a+b=c (see) ... --- $5".split(),
    *"naïve Straße ещё Привет γειά 你好 世界， こんにちは カタカナ 한국어 مرحبا שלום 🦙 😀 ٣٤٥ /usr/bin".split(),
    *[" "] * 20,
    *["  ", "    ", "\n", "\n\n", "\n\n\n", "\r\n", "\t", " \n", ", ", ". "],
]
HARD = [
    *"İstanbul ΟΔΟΣ ǅ ſ 'ſ ﬁ ½ Ⅷ ² नमस्ते สวัสดี ᠮᠣᠩ\u180eᠭᠣᠯ Å Ω 😶\u200d🌫️ \\n ## ##ing ▁ <0x41> 𠀀 \U0010fffd".split(),
    *["e\u0301", "q\u0307\u0323", "\u1112\u1161\u11ab", "\u0958", "\u00a0", "\u2003", "\u2028", "\u3000", "\u0085"],
    *["\x00", "\x04", "\x0b", "\x1f", "\x7f", "\u200b", "\u00ad", "\ufeff", "\ufffd", "z" * 101, " " * 40],
]

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")


def cased_words(narrowing="", ending=""):
    upper, lower = (rf"[{cases}\p{{Lm}}\p{{Lo}}\p{{M}}{narrowing}]" for cases in [r"\p{Lu}\p{Lt}", r"\p{Ll}"])
    return "|".join(r"[^\r\n\p{L}\p{N}]?" + word + ending for word in [f"{upper}*{lower}+", f"{upper}+{lower}*"])


TEKKEN = cased_words() + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
GPT_4O = cased_words(ending=CONTRACTION + "?") + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
KIMI_WORDS = r"[\p{Han}]+|" + cased_words(r"&&[^\p{Han}]", CONTRACTION + "?")
KIMI = KIMI_WORDS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
DEEPSEEK_CODER = ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\ud7ff]+", r"\p{N}"]


def mixed_text(parts, count=6000, seed=0):
    return "Start " + "".join(random.Random(seed).choices(parts, k=count))


def training_texts():
    return [mixed_text(PLAIN + HARD[:20], 12, seed) for seed in range(3000)]


@pytest.fixture(scope="module")
def byte_level_json():
    """Trained with no word breaks, so that a break in the wrong place changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=alphabet, special_tokens=["<s>", "</s>"])
    tokenizer.train_from_iterator(training_texts(), trainer)
    return tokenizer.to_str()


@pytest.fixture(scope="module")
def sentence_piece_json():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    reserved = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    texts = [text.replace("<0x41>", "") for text in training_texts()]
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=700, special_tokens=reserved))
    definition = json.loads(tokenizer.to_str())
    del definition["added_tokens"][3:]
    return json.dumps(definition)


def with_bos(tokenizer):
    bos = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=bos)
    return tokenizer


def byte_level(definition, patterns, ignore_merges=False):
    tokenizer = Tokenizer.from_str(definition)
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, tokenizer.pre_tokenizer])
    tokenizer.model.ignore_merges = ignore_merges
    return tokenizer


@pytest.fixture
def ids(wayra, tmp_path):
    def tokenize(model, text, *flags):
        (tmp_path / "text").write_bytes(text.encode())
        return json.loads(wayra("tokenize", "-m", model, "-f", tmp_path / "text", "--ids", *flags).stdout)

    return tokenize


@pytest.fixture
def folder_of(tmp_path):
    def save(tokenizer):
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        return tmp_path

    return save


def llama_cpp_ids(model, text):
    command = ["llama-tokenize", "-m", model, "--stdin", "--ids", "--no-escape", "--log-disable"]
    return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


def assert_same_ids(ids, folder, tokenizer):
    """Special tokens are strewn through the text, so much of it comes right after one."""
    specials = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    text = mixed_text(PLAIN + HARD + specials[:5])
    assert ids(folder, text) == tokenizer.encode(text).ids


@pytest.mark.parametrize("name", ["bert-bge", "deepseek-coder", "falcon", "gpt-2", "llama-spm", "refact"])
def test_public_cases(ids, shared_data, name):
    model = shared_data / "tokenizers" / f"ggml-vocab-{name}.gguf"
    *texts, _ = model.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    expected = [list(map(int, line.split())) for line in model.with_suffix(".gguf.out").read_text().splitlines()]
    assert len(texts) == 46
    assert [ids(model, text, "--no-bos", "--no-parse-special") for text in texts] == expected


@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-multilingual-cased",
    ],
)
def test_real_tokenizers(ids, hub_model, name):
    folder = hub_model(name, weights=False)
    assert_same_ids(ids, folder, Tokenizer.from_file(str(folder / "tokenizer.json")))


@pytest.mark.parametrize("patterns", [[LLAMA3], [QWEN2], [TEKKEN], [GPT_4O], DEEPSEEK_CODER], ids=range(5))
@pytest.mark.parametrize(("nfc", "ignore_merges"), [(False, True), (True, False)])
def test_byte_level_styles(ids, folder_of, byte_level_json, patterns, nfc, ignore_merges):
    tokenizer = with_bos(byte_level(byte_level_json, patterns, ignore_merges))
    tokenizer.normalizer = normalizers.NFC() if nfc else None
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("<t", normalized=False)])
    tokenizer.add_special_tokens([AddedToken("<|user|>", lstrip=True, rstrip=True)])
    assert_same_ids(ids, folder_of(tokenizer), tokenizer)


@pytest.mark.parametrize("scheme", [None, "first", "always", "never"])
def test_sentence_piece_styles(ids, folder_of, sentence_piece_json, scheme):
    tokenizer = with_bos(Tokenizer.from_str(sentence_piece_json))
    if scheme:
        tokenizer.normalizer = None
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    assert_same_ids(ids, folder_of(tokenizer), tokenizer)


def write_vocabulary(path, definition, pre):
    model = json.loads(definition)["model"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(sorted(model["vocab"], key=model["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    writer.add_bos_token_id(0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    "pre",
    "default gpt-2 smollm falcon chameleon bloom viking llama-bpe dbrx qwen2 qwen35 jais-2 seed-coder "
    "bailingmoe exaone-moe deepseek-llm deepseek-coder deepseek-v3 afmoe".split(),
)
def test_pre_tokenizers_equal_llama_cpps(ids, tmp_path, byte_level_json, pre):
    model = write_vocabulary(tmp_path / "vocabulary.gguf", byte_level_json, pre)
    # llama.cpp places the breaks in and before numbers a little differently for two of them.
    with_numbers = pre not in ["deepseek-llm", "afmoe"]
    text = mixed_text([part for part in PLAIN if with_numbers or not any(map(str.isdigit, part))], 2000)
    assert ids(model, text) == llama_cpp_ids(model, text)


@pytest.mark.parametrize(
    ("pre", "patterns"), [("kimi-k2", [KIMI]), ("tiny_aya", [r"\d{1,3}(?=(?:\d{3})*\b)", GPT_4O])], ids=range(2)
)
def test_rewritten_patterns_equal_the_originals(ids, tmp_path, byte_level_json, pre, patterns):
    model = write_vocabulary(tmp_path / "vocabulary.gguf", byte_level_json, pre)
    text = mixed_text(PLAIN + HARD)
    assert ids(model, text) == byte_level(byte_level_json, patterns).encode(text).ids


def add_tiny_llama(folder, rows):
    config = {"model_type": "llama", "vocab_size": rows, "hidden_size": 32, "intermediate_size": 32}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 64}
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    shapes = {"embed_tokens": (rows, 32), "norm": 32}
    shapes |= {f"layers.0.{name}_layernorm": 32 for name in ["input", "post_attention"]}
    shapes |= {f"layers.0.self_attn.{name}_proj": (32, 32) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (32, 32) for name in ["gate", "up", "down"]}
    weights = {f"model.{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize("style", ["llama3", "qwen2", "sentence-piece"])
def test_llama_cpp_reads_what_is_imported(wayra, ids, folder_of, byte_level_json, sentence_piece_json, style):
    tokenizer = {
        "llama3": with_bos(byte_level(byte_level_json, [LLAMA3], ignore_merges=True)),
        "qwen2": byte_level(byte_level_json, [QWEN2]),
        "sentence-piece": with_bos(Tokenizer.from_str(sentence_piece_json)),
    }[style]
    folder = folder_of(tokenizer)
    add_tiny_llama(folder, 3072)
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "</s>", "chat_template": "old"}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 8, 9]}))
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    wayra("quantize", folder, folder / "model.gguf", "F32")

    field = gguf.GGUFReader(folder / "model.gguf").get_field
    assert field("tokenizer.ggml.tokens").contents()[3071:] == ["[PAD3071]"]
    assert field("tokenizer.ggml.eos_token_ids").contents() == [tokenizer.token_to_id("</s>"), 7, 8, 9]
    assert field("tokenizer.ggml.eot_token_id").contents() == 7
    assert field("tokenizer.chat_template").contents() == "{{ messages }}"
    text = mixed_text([*PLAIN, "</s>"], 2000)
    expected = tokenizer.encode(text).ids
    assert ids(folder / "model.gguf", text) == expected
    assert llama_cpp_ids(folder / "model.gguf", text) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tokenizer: tokenizer["model"].update(type="Unigram"), "Unigram"),
        (lambda tokenizer: tokenizer.update(normalizer={"type": "NFKC"}), "NFKC"),
        (lambda tokenizer: tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"].update(Regex="odd+"), "odd+"),
        (lambda tokenizer: tokenizer["model"]["vocab"].update(far=2**40), "ids go from 0"),
        (lambda tokenizer: tokenizer["model"].update(merges=[1]), "malformed"),
        (lambda tokenizer: tokenizer.clear(), "model.vocab"),
    ],
)
def test_an_unusable_definition_is_named(wayra, tmp_path, byte_level_json, change, message):
    definition = json.loads(byte_level(byte_level_json, [QWEN2]).to_str())
    change(definition)
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    error = wayra("tokenize", "-m", tmp_path, "-p", "text", status=1).stderr
    assert message in error
    assert "tokenizer.json" in error


def test_flags(wayra, folder_of, byte_level_json):
    tokenizer = with_bos(byte_level(byte_level_json, [LLAMA3]))
    model = ["tokenize", "-m", folder_of(tokenizer)]

    def printed(*flags, **options):
        return json.loads(wayra(*model, "--ids", *flags, **options).stdout)

    assert printed("-p", r"a\nb") == printed("--stdin", "-e", input=r"a\nb") == tokenizer.encode("a\nb").ids
    assert printed("-p", r"a\nb", "--no-escape") == printed("--stdin", input=r"a\nb") == tokenizer.encode(r"a\nb").ids
    assert printed("-p", "") == [0]
    assert printed("-p", "</s>", "--no-bos") == [1]
    assert 1 not in printed("-p", "</s>", "--no-parse-special")
    listing = wayra(*model, "-p", "the", "--show-count").stdout
    assert listing == f"     0 -> '<s>'\n{tokenizer.token_to_id('the'):6} -> 'the'\nTotal number of tokens: 2\n"
    wayra(*model, status=2)
    wayra(*model, "-p", "a", "--stdin", status=2)


def test_chat_template_in_a_json_file_of_its_own(wayra, folder_of, byte_level_json):
    folder = folder_of(byte_level(byte_level_json, [QWEN2]))
    add_tiny_llama(folder, 3072)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "{{ messages }}"}))
    wayra("quantize", folder, folder / "model.gguf", "F32")
    assert gguf.GGUFReader(folder / "model.gguf").get_field("tokenizer.chat_template").contents() == "{{ messages }}"
