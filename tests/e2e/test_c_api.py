"""The C API against the program. The checks themselves are in tests/drivers/c_api.cpp."""

import os
import re
import subprocess

CPU = ["--device", "cpu", "--threads", 1]
TEXT = "<|im_start|>Añay, 世界 🦙\r\n  end"


def test_the_c_api(wayra, bin_dir, converted, hub_model, scripted_model, tmp_path):
    model = converted("HuggingFaceTB/SmolLM2-135M-Instruct", "Q8_0")
    encoder = hub_model("sentence-transformers/all-MiniLM-L6-v2")
    (tmp_path / "chat.gguf").symlink_to(model)
    (tmp_path / "scripted.gguf").symlink_to(scripted_model)

    def run(*flags):
        return wayra("run", "-m", model, *CPU, "-c", 512, "-n", 12, *flags).stdout

    outputs = {
        "greedy": run("-p", "Describe Peru.", "--temp", 0),
        "sampled": run("--raw", "-p", "Once upon", "-s", 7, "--temp", 1.5, "--top-k", 20, "--repeat-penalty", 1.25),
        "text": TEXT,
        "ids": " ".join(re.findall(r"\d+", wayra("tokenize", "-m", model, "-p", TEXT, "--ids").stdout)),
        "rows": wayra("--model", encoder, *CPU, program="embed_driver", input="Describe Peru.\nOnce upon").stdout,
    }
    for name, text in outputs.items():
        (tmp_path / f"{name}.txt").write_bytes(text.encode())

    offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [bin_dir / "c_api_driver", tmp_path], capture_output=True, text=True, env=offline, timeout=600
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
