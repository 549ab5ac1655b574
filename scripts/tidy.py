"""Runs clang-tidy on the build's C++ sources, skipping those that passed before with the same inputs."""

import hashlib
import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PASSED = BUILD / "tidy-passed"
SETTINGS = [ROOT / ".clang-tidy", ROOT / "deps" / "env.txt", ROOT / "deps" / "lint.txt", Path(__file__)]


@dataclass(frozen=True)
class Unit:
    source: Path
    compiler: str
    flags: tuple[str, ...]


def output_of(*command: str) -> str:
    return subprocess.run(command, cwd=BUILD, check=True, capture_output=True, text=True).stdout


def read_units() -> dict[Path, Unit]:
    units = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        compiler, *arguments = shlex.split(entry["command"])
        source = Path(entry["file"]).resolve()
        units[source] = Unit(source, compiler, tuple(arguments[: arguments.index("-o")]))
    return units


@cache
def toolchain_flags(compiler: str) -> tuple[str, ...]:
    """conda-forge's clang looks for a toolchain of its own; these point it at the one that builds the project."""
    target = output_of(compiler, "-dumpmachine").strip()
    gcc = Path(output_of(compiler, "-print-libgcc-file-name").strip()).parent
    return "--no-default-config", f"--target={target}", "--sysroot=/", f"--gcc-install-dir={gcc}"


def fingerprint(unit: Unit) -> str:
    listing = subprocess.run(
        [unit.compiler, *unit.flags, "-MM", unit.source], cwd=BUILD, capture_output=True, text=True
    )
    inputs = [BUILD / name for name in shlex.split(listing.stdout.replace("\\\n", " "))[1:]]
    digest = hashlib.sha256(repr((unit, listing.returncode)).encode())
    for file in [*SETTINGS, unit.source, *inputs]:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def check(unit: Unit) -> bool:
    record = PASSED / fingerprint(unit)
    if record.exists():
        return True
    # The compiler's warnings are the build's business, and clang does not know all of GCC's.
    flags = [*unit.flags, *toolchain_flags(unit.compiler), "-w"]
    command = [str(ROOT / ".deps/lint/bin/clang-tidy"), "--quiet", str(unit.source), "--", *flags]
    done = subprocess.run(command, cwd=BUILD, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"clang-tidy {unit.source.relative_to(ROOT)}", flush=True)
    if done.returncode != 0:
        print(done.stdout, flush=True)
        return False
    record.touch()
    return True


def tidy(sources: list[Path], jobs: int) -> bool:
    units = read_units()
    for source in sources:
        if source not in units:
            print(f"clang-tidy skips {source.relative_to(ROOT)}, which this configuration does not build")
    PASSED.mkdir(exist_ok=True)
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(check, [units[source] for source in sources if source in units]))
    return all(results)
