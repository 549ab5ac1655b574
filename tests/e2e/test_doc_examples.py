"""The code in the pages of the three APIs, run as it is written."""

import os
import re
import subprocess

import pytest
from conftest import ROOT


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.fixture
def run(bin_dir, chat_model, tmp_path):
    """In a folder like a checkout, with a model.gguf."""
    links = {
        "examples": ROOT / "examples",
        "include": ROOT / "include",
        "build": bin_dir.parent,
        "model.gguf": chat_model,
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)

    def run(*command):
        variables = os.environ | {"PWD": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_c_page(run):
    (commands,) = blocks("c-api.md", "sh")
    assert "light" in run("sh", "-ec", commands)


def test_the_library_page(run, tmp_path):
    (commands,) = blocks("library.md", "sh")
    assert run("sh", "-ec", commands).startswith("input 0: class 3")
    (source,) = blocks("library.md", "cpp")
    (tmp_path / "use.cpp").write_text(source)
    assert run("sh", "-ec", commands.replace("examples/classify.cpp", "use.cpp")) == "3.9\n-0.1\n"


@pytest.mark.parametrize("code", blocks("python.md", "python"), ids=lambda code: f"{len(code.splitlines())} lines")
def test_the_python_page(run, python, code):
    output = run(python, "-c", code)
    assert output.strip()
    for promised in re.findall(r"print\(.*\)  # (.*)", code):
        assert promised in output.splitlines()
