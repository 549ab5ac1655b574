"""What all commands share: help, usage errors, and llama.cpp's spellings and variables."""

import os
import re
from pathlib import Path

import pytest
from mock_hub import REPOSITORY, MockHub
from serving import CHAT, serving, user

COMMANDS = ["run", "serve", "bench", "perplexity", "tokenize", "quantize", "download", "inspect", "devices", "ops"]


def test_help_lists_the_commands_and_spells_flags_as_llama_cpp_does(wayra):
    assert re.findall(r"^  ([a-z]+)", wayra("help").stdout.split("Examples")[0], re.MULTILINE) == COMMANDS
    assert wayra(status=2).stdout == wayra("--help").stdout
    page = wayra("help", "run").stdout
    for flag in ("-ngl, --gpu-layers, --n-gpu-layers N", "-hf, -hfr, --hf-repo NAME", "--temperature, --temp X"):
        assert f"\n  {flag}" in page
    assert wayra("run", "--version").stdout == wayra("--version").stdout
    assert wayra("serve", "--list-devices").stdout.startswith("device ")


def test_the_flags_of_the_page_exist(wayra):
    page = (Path(__file__).resolve().parents[2] / "docs" / "command-line.md").read_text()
    cells = " ".join(re.findall(r"^\| (`-.*?) \|", page, re.MULTILINE))
    listed = " ".join(wayra(command, "--help").stdout for command in COMMANDS)
    known = set(re.findall(r"(?<= )--?([a-z][\w-]*)", listed))
    assert set(re.findall(r"`--?([a-z][\w-]*)", cells)) - known == set()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("convert model", "'convert' is not a command; begin with one of run, serve,"),
        ("-m model.gguf", "'-m' is not a command"),
        ("run model.gguf", "-m names the model"),
        ("run -tmp 3", "`run` has no flag -tmp\nSee `wayra run --help`"),
        ("run --temp 0,7", "--temp: takes one number"),
        ("run --top_p=0,9", "--top_p: takes one number"),
        ("run -t2,4", "takes one number"),
        ("run --no-mmap model.gguf", "'model.gguf' is not on, off or auto"),
        ("run --chat-template vicuna", "takes chatml or Jinja text"),
        ("server --reasoning-budget 0", "--reasoning-budget is not implemented; -rea off"),
        ("quantize in.gguf out.gguf", "give the input, the output and a mix"),
    ],
)
def test_wrong_usage_is_explained(wayra, words, message):
    assert message in wayra(*words.split(), status=2).stderr


def test_a_name_on_the_hub_is_not_a_path(wayra):
    assert "-hf takes the name" in wayra("inspect", "-m", "owner/name", status=1).stderr


def test_the_server_takes_llama_servers_variables_after_its_flags(bin_dir, scripted_model, monkeypatch):
    variables = {"ALIAS": "-named", "N_PREDICT": "2", "CTX_SIZE": "64", "WEBUI": "off", "N_PARALLEL": "4"}
    for name, value in (variables | {"HF_REPO": "owner/name", "CONTEXT_SHIFT": "0", "THINK": "none"}).items():
        monkeypatch.setenv(f"LLAMA_ARG_{name}", value)
    with serving(bin_dir, scripted_model) as server:
        reply = server.post(CHAT, messages=user("Hi"), temperature=0)
        assert (reply["model"], reply["choices"][0]["message"]["content"]) == ("-named", "<think>Let me")
        assert server.http.get("/").status_code == 404
        assert "up to 2048 tokens" in server.log()
        assert "ignoring LLAMA_ARG_N_PARALLEL\n" in server.log()


@pytest.mark.parametrize(("name", "value"), [("API_KEY_FILE", "absent.txt"), ("ROPE_SCALING_TYPE", "yarn")])
def test_a_variable_that_cannot_be_honoured_stops_the_server(wayra, scripted_model, name, value):
    environment = os.environ | {f"LLAMA_ARG_{name}": value}
    assert name in wayra("serve", "-m", scripted_model, "--port", 0, status=2, env=environment, timeout=60).stderr


def test_download_prints_the_path_of_the_chosen_file(wayra, tmp_path):
    hub = MockHub({"m-Q4_K_M.gguf": b"usual", "large/m-Q8_0.gguf": b"chosen"})
    environment = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
    command = ["download", "-hf", f"{REPOSITORY}:Q4_K_M", "-hff", "large/m-Q8_0.gguf", "-hft", "secret"]
    try:
        assert "forbids a download" in wayra(*command, "--offline", env=environment, status=1).stderr
        assert hub.requests == []
        assert Path(wayra(*command, env=environment).stdout.strip()).read_bytes() == b"chosen"
        assert hub.requests[0].headers["Authorization"] == "Bearer secret"
    finally:
        hub.stop()


def test_quantize_names_its_output_as_llama_quantize_does(wayra, scripted_model, tmp_path):
    (tmp_path / "in.gguf").symlink_to(scripted_model)
    wayra("quantize", "in.gguf", "q8_0", cwd=tmp_path)
    wayra("quantize", "in.gguf", "named.gguf", "Q8_0", cwd=tmp_path)
    assert (tmp_path / "ggml-model-Q8_0.gguf").read_bytes() == (tmp_path / "named.gguf").read_bytes()
