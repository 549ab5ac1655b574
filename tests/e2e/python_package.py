"""Builds the wheel as a user's pip does, and installs it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SETTINGS = re.compile(r"^(CMAKE_CXX_COMPILER|WAYRA_(?:CUDA|CUDA_ARCHITECTURES|OPENCL|VULKAN)):\w+=(.*)$", re.MULTILINE)


def run(*command, **options):
    """With none of the project's tools on the PATH."""
    path = [folder for folder in os.environ["PATH"].split(":") if ".deps" not in folder]
    variables = os.environ | {"PATH": ":".join(path)}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=variables, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit_working_tree(folder):
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=no"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "The working tree"]):
        run(*git, *arguments)


def install(build, folder):
    """Returns the Python of a new environment. What the wheel was built from, its .deps too, is gone by then."""
    commit_working_tree(folder / "checkout")
    run(sys.executable, "-m", "venv", folder / "environment")
    python = folder / "environment" / "bin" / "python"
    # With the build's settings, ccache has all but the bindings.
    settings = [
        f"-Ccmake.define.{name}={value}" for name, value in SETTINGS.findall((build / "CMakeCache.txt").read_text())
    ]
    run(
        python,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-cache-dir",
        "-w",
        folder,
        *settings,
        f"git+file://{folder}/checkout",
    )
    shutil.rmtree(folder / "checkout")
    (wheel,) = folder.glob("wayra-*.whl")
    mypy = re.search(r"^mypy .*", (ROOT / "deps" / "lint.txt").read_text(), re.MULTILINE)[0]
    run(python, "-m", "pip", "install", "--no-compile", wheel, mypy)
    return python
