"""Runs the formatters and linters. `make lint`, `make tidy` and `make format` install them first."""

import argparse
import subprocess
import sys
from pathlib import Path

import check_includes
from tidy import ROOT, tidy

TOOLS = ROOT / ".deps" / "lint" / "bin"
CODE_FOLDERS = ["bench", "examples", "include", "python", "scripts", "src", "tests"]
CPP = {".h", ".c", ".cpp", ".cu", ".cuh", ".inc", ".kernel", ".cl", ".glsl"}
PYTHON = {".py", ".pyi"}


def files_in(paths: list[Path], suffixes: set[str]) -> list[Path]:
    found = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sorted(file.resolve() for file in found if file.suffix in suffixes)


def run(tool: str, options: list[str], files: list[Path]) -> bool:
    if not files:
        return True
    print(tool, *options, f"({len(files)} files)", flush=True)
    return subprocess.run([TOOLS / tool, *options, *files], cwd=ROOT).returncode == 0


def check_include_direction() -> bool:
    problems = list(check_includes.problems(ROOT / "src"))
    print("include direction", *problems, sep="\n", flush=True)
    return not problems


def reformat(paths: list[Path]) -> list[bool]:
    python = files_in(paths, PYTHON)
    return [
        run("clang-format", ["-i"], files_in(paths, CPP)),
        run("ruff", ["check", "--select", "I", "--fix"], python),
        run("ruff", ["format"], python),
    ]


def check(paths: list[Path], jobs: int) -> list[bool]:
    python = files_in(paths, PYTHON)
    typed = [file for file in python if not file.is_relative_to(ROOT / "tests")]
    return [
        run("clang-format", ["--dry-run", "--Werror"], files_in(paths, CPP)),
        run("ruff", ["format", "--check"], python),
        run("ruff", ["check"], python),
        run("mypy", ["--python-executable", ".deps/oracles/bin/python"], typed),
        check_include_direction(),
        tidy(files_in(paths, {".cpp"}), jobs),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("action", choices=["check", "tidy", "format"])
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders; all code by default")
    arguments = parser.parse_args()
    for path in arguments.paths:
        if not path.exists():
            parser.error(f"{path} does not exist")
    paths = arguments.paths or [ROOT / folder for folder in CODE_FOLDERS]

    if arguments.action == "format":
        results = reformat(paths)
    elif arguments.action == "tidy":
        results = [tidy(files_in(paths, {".cpp"}), arguments.jobs)]
    else:
        results = check(paths, arguments.jobs)
    sys.exit(None if all(results) else "lint found the problems above")


if __name__ == "__main__":
    main()
