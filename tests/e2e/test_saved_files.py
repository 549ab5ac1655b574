"""Prompt, grammar, schema and template files as editors and shells save them."""

import json

import pytest
from serving import TEMPLATE, TINY
from synthetic_gguf import write

# The flag, the other flags, and the text. Each has line breaks where a stray CR would change the reply.
PROMPT = ["-p", "Hi"]
FILES = {
    "prompt": ("-f", ["--raw"], "Añay\n\nsecond line"),
    "system prompt": ("-sysf", PROMPT, "Añay\n\nsecond line"),
    "grammar": ("--grammar-file", PROMPT, '# a note\nroot ::= "é\n" (\n  line\n){3} # more\nline ::= [a-z] [\n]'),
    "schema": ("-jf", PROMPT, json.dumps({"items": {"enum": ["é", 1]}, "type": "array"}, indent=1, ensure_ascii=False)),
    "template": ("--chat-template-file", PROMPT, "é\n" + TEMPLATE),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "tiny.gguf"
    write(path, TINY, "Q8_0", seed=0)
    return path


@pytest.fixture(params=FILES)
def case(request, wayra, model, tmp_path):
    flag, others, text = FILES[request.param]

    def run(saved, status=0):
        path = tmp_path / "saved file.txt"
        path.write_bytes(saved)
        flags = ["-dev", "cpu", "-t", 1, "-c", 256, "-n", 12, "--temp", 0, "--ignore-eos"]
        return wayra("run", "-m", model, *flags, *others, flag, path, status=status, text=False)

    return text, run


def test_gives_the_clean_files_result(case):
    text, run = case
    clean = run(text.encode()).stdout
    assert clean.strip()
    windows = text.replace("\n", "\r\n")
    for saved in (text + "\n", windows, "\ufeff" + text, "\ufeff" + windows + "\r\n"):
        assert run(saved.encode()).stdout == clean, saved


@pytest.mark.parametrize("mark", ["\ufeff", ""])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_is_named(case, mark, encoding):
    text, run = case
    assert b"saved file.txt is UTF-16 text; save it as UTF-8" in run((mark + text).encode(encoding), status=1).stderr


def test_an_older_code_page_is_named(case, request):
    text, run = case
    is_refused = request.node.callspec.params["case"] in ("grammar", "schema")  # the others run, with a warning
    assert b"UTF-8" in run(text.encode("cp1252"), status=int(is_refused)).stderr
