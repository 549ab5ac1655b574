"""Fixtures for the tests that drive the built program."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

DEVICES = {
    "reference": ["--device", "reference"],
    "cpu": ["--device", "cpu", "--threads", 2],
    "cuda": ["--device", "cuda"],
    "cuda_baseline": ["--device", "cuda", "--baseline-gpu"],
    "opencl": ["--device", "opencl"],
    "vulkan": ["--device", "vulkan"],
}


@pytest.fixture(scope="session")
def bin_dir():
    return Path(os.environ.get("WAYRA_BIN_DIR", ROOT / "build" / "bin"))


@pytest.fixture(scope="session")
def wayra(bin_dir):
    """Runs the program and returns the finished process, which must have exited with `status`."""

    def run(*arguments, status=0, program="wayra", text=True, **options):
        command = [bin_dir / program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=text, check=False, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session", params=DEVICES)
def device(request, wayra):
    name = DEVICES[request.param][1]
    if name not in ("reference", "cpu"):
        listed = re.search(rf"^{name}0 .*", wayra("devices").stdout, re.MULTILINE)
        if not listed or "software" in listed[0]:
            pytest.skip(f"there is no {name} GPU")
    return DEVICES[request.param]


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test files are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def hub_model():
    """Downloads a model from Hugging Face and returns its folder."""
    from huggingface_hub import snapshot_download

    def download(name, weights=True):
        patterns = ["*.json", "*.txt", "*.jinja", "tokenizer.model"] + ["model*.safetensors"] * weights
        # Of the subfolders, only 1_Pooling is needed.
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["[!1]*/*"]))

    return download


@pytest.fixture(scope="session")
def converted(wayra, hub_model, tmp_path_factory):
    """Returns a model from Hugging Face as a GGUF file, which tests share and so must not change."""
    folder = tmp_path_factory.mktemp("converted")

    def convert(name, mix):
        path = folder / f"{name.replace('/', '-')}-{mix}.gguf"
        if not path.exists():
            wayra("quantize", hub_model(name), path, mix)
        return path

    yield convert
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def chat_model(converted):
    return converted("HuggingFaceTB/SmolLM2-135M-Instruct", "Q8_0")


@pytest.fixture(scope="session")
def python(bin_dir, tmp_path_factory):
    """A Python that has the package and mypy: WAYRA_PYTHON, or else a new one."""
    import python_package

    if "WAYRA_PYTHON" in os.environ:
        return Path(os.environ["WAYRA_PYTHON"])
    if not (ROOT / ".git").exists() or not (bin_dir.parent / "CMakeCache.txt").exists():
        pytest.skip("the wheel is built from a git checkout, with the settings of its build folder")
    return python_package.install(bin_dir.parent, tmp_path_factory.mktemp("python"))


@pytest.fixture(scope="session")
def package(python):
    """The package of that Python, imported here."""
    sys.path.extend(map(str, python.parents[1].glob("lib/python*/site-packages")))
    return importlib.import_module("wayra")


@pytest.fixture(scope="session")
def scripted_model(tmp_path_factory):
    from serving import write_scripted

    path = tmp_path_factory.mktemp("scripted") / "scripted.gguf"
    write_scripted(path)
    return path


@pytest.fixture(scope="module")
def scripted(bin_dir, scripted_model):
    """A server whose replies are those of serving.SCRIPTS."""
    from serving import serving

    with serving(bin_dir, scripted_model) as server:
        yield server


@pytest.fixture(scope="session")
def constrained(wayra):
    """Answers one request; see tests/drivers/constrained.cpp."""

    def ask(refused=False, **request):
        answer = json.loads(wayra(program="constrained_driver", input=json.dumps(request), timeout=120).stdout)
        assert ("error" in answer) == refused, answer
        return answer["error"] if refused else answer

    return ask
