#!/usr/bin/env python3
"""Runs the fuzzers of a WAYRA_FUZZ build one after another, each for some processor time. See docs/building.md."""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Each fuzzer's longest input, and the sources under src/ whose short strings make its dictionary.
FUZZERS = {
    "gguf": (2048, "formats/{gguf_parser,imatrix,validation}.cpp"),
    "safetensors": (1024, "{formats/safetensors,quant/type}.cpp"),
    "tokenizer": (2048, "text/tokenizer/{import,end_tokens,vocabulary}.cpp"),
    "chat_template": (4096, "text/jinja/*.cpp"),
    "reply": (512, "text/reply/*.cpp"),
    "request": (2048, "server/{*,dialects/*}.cpp"),
    "grammar": (1024, "text/grammar/*.cpp"),
    "model": (4096, "models/{*,families/*}.cpp"),
    "hub": (1024, "hub/{listing,selection,url}.cpp"),
}


def sources(pattern: str) -> list[Path]:
    before, choices, after = re.split("[{}]", pattern) if "{" in pattern else (pattern, "", "")
    return [path for choice in choices.split(",") for path in (ROOT / "src").glob(before + choice + after)]


def write_dictionary(path: Path, pattern: str) -> None:
    texts = [re.sub("#include.*", "", source.read_text()) for source in sources(pattern)]
    literals = {literal for text in texts for literal in re.findall(r'"((?:[^"\\\n]|\\.)*)"', text)}
    path.write_text("".join(f'"{word}"\n' for word in sorted(literals) if re.fullmatch(r"[!#-\[\]-~]{2,40}", word)))


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def fuzz(name: str, build: Path, seconds: float) -> bool:
    """Prints a row of the table, and returns whether nothing was found."""
    longest, pattern = FUZZERS[name]
    folder = build / "runs" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    write_dictionary(folder / "dictionary", pattern)
    flags = f"-max_len={longest} -dict=dictionary -timeout=60 -close_fd_mask=2 -print_final_stats=1".split()
    command = [str(build / "bin" / f"{name}_fuzz"), *flags, "corpus", str(ROOT / "tests/fuzz/inputs" / name)]
    start, used = time.monotonic(), 0.0
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stderr=log) as process:
        # libFuzzer's own limit is on the clock, which says little on a busy machine.
        while process.poll() is None and (used := processor_seconds(process.pid)) < seconds:
            time.sleep(0.2)
        process.send_signal(signal.SIGUSR1)
    text = (folder / "log").read_text(errors="replace")
    runs, edges = (["0", *re.findall(figure, text)][-1] for figure in (r"executed_units: (\d+)", r" cov: (\d+)"))
    result = "nothing" if process.returncode == 0 else f"see {folder / 'log'}"
    print(f"| `{name}` | {time.monotonic() - start:.0f} | {used:.0f} | {int(runs):,} | {int(edges):,} | {result} |")
    return process.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(FUZZERS)}; all by default")
    parser.add_argument("--build", type=Path, default=ROOT / "build/fuzz")
    parser.add_argument("--seconds", type=float, default=600, help="of processor time for each")
    arguments = parser.parse_args()
    names = arguments.names or list(FUZZERS)
    for name in names:
        if name not in FUZZERS or not (arguments.build / "bin" / f"{name}_fuzz").exists():
            parser.error(f"there is no fuzzer {name}_fuzz in {arguments.build / 'bin'}")
    print("| fuzzer | seconds | processor seconds | inputs run | edges reached | found |\n|---|---|---|---|---|---|")
    clean = [fuzz(name, arguments.build.resolve(), arguments.seconds) for name in names]
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
