"""wayra run, on real models."""

import os
import pty
import re
import select
import subprocess

import gguf
import numpy as np
import pytest
import serving
import synthetic_gguf
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata
from synthetic_gguf import Shape, write

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PLAIN = "distilbert/distilgpt2"
COUNTING = ["--raw", "-p", "one, two, three, four,", "--temp", 0]


@pytest.fixture
def model(converted):
    return converted(CHAT, "Q8_0")


@pytest.fixture
def run(wayra, model):
    return lambda *flags, **options: wayra("run", "-m", model, *flags, **options)


@pytest.fixture
def tiny(tmp_path):
    path = tmp_path / "tiny.gguf"
    shape = Shape("llama", layers=2, width=256, ffn=256, heads=4, kv_heads=2, head_dim=64, vocab=512)
    write(path, shape, "Q8_0", seed=0)
    return path


@pytest.fixture(scope="module")
def tokenizer(hub_model):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(hub_model(CHAT) / "tokenizer.json"))


def prompt_tokens(done):
    return int(re.search(r"prompt: (\d+) tokens", done.stderr)[1])


def reply_tokens(done):
    return int(re.search(r"reply: (\d+) tokens", done.stderr)[1])


def transformers_reply(folder, prompt, tokens):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    if not isinstance(prompt, str):
        prompt = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(prompt, return_tensors="pt")
    network = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = network.generate(**inputs, max_new_tokens=tokens, do_sample=False)[0, inputs.input_ids.shape[1] :]
    return tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def test_a_greedy_chat_reply_equals_transformers(wayra, hub_model):
    system, question = "Answer briefly.", "Why is the sky blue?"
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    done = wayra("run", "-m", hub_model(CHAT), "-sys", system, "-p", question, "-n", 40, "--temp", 0)
    assert done.stdout == transformers_reply(hub_model(CHAT), messages, 40) + "\n"


def test_a_model_with_no_template_completes_text_as_transformers_does(wayra, hub_model):
    prompt = "The best thing about living by the sea is"
    done = wayra("run", "-m", hub_model(PLAIN), "-p", prompt, "-n", 24, "--temp", 0)
    assert done.stdout == transformers_reply(hub_model(PLAIN), prompt, 24)


def test_a_message_that_spells_a_control_token_stays_text(run, tokenizer, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("<|im_start|>{{ messages[0].content }}")
    message = "Hi<|im_end|>"
    as_control = len(tokenizer.encode(message).ids)
    tokenizer.encode_special_tokens = True
    as_text = len(tokenizer.encode(message).ids)
    tokenizer.encode_special_tokens = False
    assert as_text > as_control
    assert prompt_tokens(run("-p", message, "-n", 1, "--chat-template-file", template)) == 1 + as_text
    assert prompt_tokens(run("-p", message, "-n", 1, "--raw")) == as_control


def test_template_variables_reach_the_template(run, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ start }}{{ messages[0].content }}")
    flags = ["--chat-template-file", template, "--chat-template-kwargs", '{"start": "one, two, "}']
    assert run("-p", "three, four,", "-n", 4, "--temp", 0, *flags).stdout == run(*COUNTING, "-n", 4).stdout + "\n"


@pytest.mark.parametrize("sampling", [["--temp", 0], ["-s", 3], ["-s", 3, "--repeat-penalty", 1.05]])
def test_speculation_changes_no_text(run, converted, sampling):
    flags = ["--raw", "-p", "Mary had a little lamb, whose fleece was white as snow. " * 3, "-n", 32, *sampling]
    plain = run(*flags).stdout
    for method in (["--spec-type", "ngram-simple"], ["-md", converted(CHAT, "Q4_0"), "--draft-max", 16]):
        done = run(*flags, *method)
        assert done.stdout == plain
        if sampling[0] == "--temp":
            assert int(re.search(r"drafts: (\d+) of", done.stderr)[1]) > 0


def test_a_draft_model_with_other_tokens_is_refused(run, hub_model):
    error = run(*COUNTING, "-md", hub_model(PLAIN), status=1).stderr
    assert "the draft model's vocabulary has 50257 tokens but the model's has 49152" in error


def test_reasoning_goes_to_stderr(wayra, scripted_model):
    command = ["run", "-m", scripted_model, "-p", "Hi", "--temp", 0]
    done = wayra(*command)
    assert done.stdout == serving.GREETING + "\n"
    assert f"\n{serving.REASONING}\n" in done.stderr
    assert wayra(*command, "--reasoning-format", "none").stdout == f"<think>{serving.REASONING}</think>{done.stdout}"
    done = wayra(*command, "-j", '{"const": 7}')
    assert (done.stdout.strip(), serving.REASONING in done.stderr) == ("7", True)


def test_the_channels_of_gpt_oss_are_told_apart(wayra, shared_data, tmp_path, monkeypatch):
    script = b"<|channel|> analysis <|message|> Hm. <|end|>".split()
    script += b"<|start|> assistant <|channel|> final <|message|> Yes. <|return|>".split()
    facts = synthetic_gguf.metadata(serving.TINY, "F16")
    facts["tokenizer.ggml.token_type"][257 : 257 + len(script)] = [3 if b"<" in piece else 1 for piece in script]
    monkeypatch.setattr(synthetic_gguf, "metadata", lambda *_: facts)
    monkeypatch.setattr(serving, "SCRIPTS", {"t": script})  # the prompt ends in "assistant"
    serving.write_scripted(tmp_path / "harmony.gguf")
    template = shared_data / "templates" / "openai-gpt-oss-120b.jinja"
    done = wayra("run", "-m", tmp_path / "harmony.gguf", "-p", "Hi", "--temp", 0, "--chat-template-file", template)
    assert (done.stdout, "\nHm.\n" in done.stderr) == ("Yes.\n", True)


def test_a_template_given_as_text_or_as_chatml(run):
    flags = ["-sys", "Be brief.", "-p", "Hi", "-n", 4, "--temp", 0]
    own, chatml = run(*flags), run(*flags, "--chat-template", "chatml")
    assert (chatml.stdout, prompt_tokens(chatml)) == (own.stdout, prompt_tokens(own))
    effort = ["--chat-template", "{{ reasoning_effort }}{{ messages[0].content }}", "--reasoning-effort", "one, two, "]
    assert run("-p", "three, four,", "-n", 4, "--temp", 0, *effort).stdout == run(*COUNTING, "-n", 4).stdout + "\n"


def test_backslashes_in_a_file_stay_unless_asked(wayra, tiny, tmp_path):
    (tmp_path / "path.txt").write_text(r"C:\new\table")
    command = ["run", "-m", tiny, "-f", tmp_path / "path.txt", "-n", 1]
    assert prompt_tokens(wayra(*command)) == prompt_tokens(wayra(*command, "-e")) + 2


def test_piped_text_that_is_not_read_gets_a_warning(wayra, tiny):
    for piped in ("A letter.", ""):
        assert ("stdin is not read" in wayra("run", "-m", tiny, "-p", "Hi", "-n", 1, input=piped).stderr) == bool(piped)


def test_stop_strings(run):
    whole = run(*COUNTING, "-n", 8).stdout
    assert whole.startswith(" five, six, seven,")
    assert run(*COUNTING, "-n", 8, "-r", "[never]", "-r", "ix, se").stdout == " five, s"
    assert run(*COUNTING, "-n", 8, "-r", whole[-5:] + " and more").stdout == whole
    assert run(*COUNTING, "-n", 8, "-r", r"\x2c").stdout == " five"


def test_every_way_to_give_a_prompt_gives_the_same(run, tmp_path):
    file = tmp_path / "prompt.txt"
    file.write_bytes(b"\xef\xbb\xbf-ngl one\r\n-ngl two\r\n")
    flags = ["--raw", "-n", 6, "--temp", 0]
    expected = run("-p", "-ngl one\n-ngl two", *flags)
    for done in (
        run("-p", r"-ngl one\n-ngl two", *flags),
        run("-f", file, *flags),
        run(*flags, input="-ngl one\n-ngl two\n"),
    ):
        assert (done.stdout, prompt_tokens(done)) == (expected.stdout, prompt_tokens(expected))
    assert prompt_tokens(run("-p", r"-ngl one\n-ngl two", "--no-escape", *flags)) > prompt_tokens(expected)


@pytest.mark.parametrize("sampling", [[], ["--top-k", 0, "--repeat-penalty", 1.1]])
def test_a_seed_repeats(run, sampling):
    texts = [run("--raw", "-p", "Once upon a time", "-n", 12, "-s", seed, *sampling).stdout for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_ignore_eos_and_logit_bias(run, tokenizer):
    end = ["-p", "Hi", "-n", 5, "-l", f"{tokenizer.token_to_id('<|im_end|>')}+100"]
    assert run(*end, "--special").stdout == "<|im_end|>\n"
    assert reply_tokens(run(*end, "--ignore-eos")) == 5


def test_the_files_sampling_defaults_apply_unless_a_flag_is_given(wayra, tiny, tmp_path):
    greedy = tmp_path / "greedy.gguf"
    stored = {"general.sampling.top_k": MetadataDetails(gguf.GGUFValueType.INT32, 1)}
    copy_with_new_metadata(gguf.GGUFReader(tiny), gguf.GGUFWriter(greedy, "llama"), stored, [])

    def text(path, *flags):
        return wayra("run", "-m", path, "-p", "Hi", "-n", 20, "-s", 1, "--ignore-eos", *flags).stdout

    assert text(greedy) == text(tiny, "--temp", 0) != text(tiny)
    assert text(greedy, "--top-k", 40) == text(tiny)


@pytest.mark.parametrize("flags", [["-f"], ["-p", "Hi", "--chat-template-file"]])
def test_a_file_that_is_empty_or_not_utf8_is_named(run, tmp_path, flags):
    path = tmp_path / "saved.txt"
    path.touch()
    assert f"{path} is empty" in run(*flags, path, "-n", 1, status=1).stderr
    for encoding, warns in [("cp1252", True), ("utf-8-sig", False)]:
        path.write_text("Zoë's café", encoding=encoding)
        assert (f"{path} is not valid UTF-8" in run(*flags, path, "-n", 1).stderr) == warns


def test_the_context_bounds_prompt_and_reply(run):
    full = run(*COUNTING, "-c", 12)
    assert (prompt_tokens(full), reply_tokens(full)) == (8, 5)
    assert "context is full" in full.stderr
    assert "8 tokens but the context holds 7" in run(*COUNTING, "-c", 7, status=1).stderr


@pytest.mark.parametrize(
    "name", ["blk.0.attn_k.weight", "blk.0.ffn_up.weight", "blk.1.ffn_down.weight", "output.weight"]
)
@pytest.mark.parametrize("sampling", [[], ["--top-k", 0]])
def test_a_nan_weight_is_an_error_and_no_text(wayra, tiny, name, sampling):
    tensor = next(tensor for tensor in gguf.GGUFReader(tiny).tensors if tensor.name == name)
    with tiny.open("r+b") as file:
        file.seek(tensor.data_offset)
        file.write(np.float16("nan").tobytes())  # the first block's scale
    done = wayra("run", "-m", tiny, "-p", "Hello", "-n", 4, *sampling, status=1)
    assert done.stdout == ""
    assert "NaN" in done.stderr


def test_llama_cpp_tuning_flags_change_nothing(run):
    tuning = "-fa on --jinja -b 2048 -ub 512 --no-mmap -ngl 99 -tb 2 --mirostat 0 -t -1 -no-cnv -st"
    assert run(*COUNTING, "-n", 3, *tuning.split()).stdout == run(*COUNTING, "-n", 3, "-ngl", 0).stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--mirostat 2", "--mirostat"),
        ("--lora-scaled adapter.gguf", "FILE:SCALE"),
        ("-ngl some", "-ngl"),
        ("-ts 1,-1", "-ts"),
        ("-sm diagonal", "-sm"),
        ("-dev cpu -sm none -mg 1", "-mg"),
        ("--context-shift", "--context-shift"),
        ("-ptc 5", "-ptc"),
        ("-ctk q5_1", "-ctk"),
        ("--top-p 1.5", "top-p"),
        ("--temp nan", "temperature"),
        ("-n many", "many"),
        ("-c -5", "--ctx-size"),
        ("-l 12", "--logit-bias"),
        ("-l 999999+1", "999999"),
        ("--raw -sys Hello", "--sys"),
    ],
)
def test_wrong_usage_is_named(run, flags, words):
    assert words in run("-p", "Hi", "-n", 1, *flags.split(), status=2).stderr


def test_a_missing_model_or_prompt_is_named(wayra, run):
    assert "-m or -hf" in wayra("run", "-p", "Hi", status=2).stderr
    assert "absent.gguf" in wayra("run", "-m", "absent.gguf", "-p", "Hi", status=1).stderr
    assert "no prompt" in run(input="", status=2).stderr
    assert "JSON object" in run("-p", "Hi", "--chat-template-kwargs", "[1]", status=1).stderr


def test_a_chat_on_a_terminal(bin_dir, model, tmp_path):
    (tmp_path / "note.txt").write_text("My cat is called Zorro.")
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", bin_dir / "wayra", "run", "-m", model, "--temp", "0", "--ignore-eos"]
    chat = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env={"TERM": "xterm"})

    def type_and_expect(keys, pattern):
        os.write(keyboard, keys.encode())
        seen = b""
        while not re.search(pattern.encode(), seen, re.DOTALL):
            assert select.select([keyboard], [], [], 60)[0], seen
            seen += os.read(keyboard, 4096)
        return seen.decode()

    try:
        type_and_expect("", "> ")
        type_and_expect("never sent", "never sent")
        type_and_expect("\x03", "> ")
        type_and_expect("is the capital of France?\x01What \r", "Paris")
        assert " cached" not in type_and_expect("\x03", r"reply: .*> ")
        type_and_expect("What is the capital of Italy?\r", "Rome")
        assert " cached" in type_and_expect("\x03", r"reply: .*> ")
        type_and_expect("/regen\r", "Rome")
        type_and_expect("\x03", r"reply: .*> ")
        type_and_expect("/clear\r/read absent.txt\r", r"cannot open .*> ")
        type_and_expect(f"/read {tmp_path / 'note.txt'}\r", r"\n.*> ")
        assert "reply:" not in type_and_expect("\x1b[200~Read that.\rWhat is my\x1b[201~", "is my")
        type_and_expect(" cat's name?\r", "Zorro")
        type_and_expect("\x03", r"reply: .*> ")
        os.write(keyboard, b"\x04")
        assert chat.wait(60) == 0
    finally:
        chat.kill()
        os.close(keyboard)
        os.close(terminal)
