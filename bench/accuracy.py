#!/usr/bin/env python3
"""Compare the error of Wayra's arithmetic with llama.cpp's, on files that llama-quantize writes.

Each file is expanded to F32 and run with an F32 cache. Both engines then run the quantized file itself, and their KL
divergence from that run is what their arithmetic adds to the loss from quantizing. Exits 1 if the bound is missed.
llama-quantize and llama-perplexity must be on the PATH.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SAMPLE_TEXT = ROOT / "bench" / "sample_text.txt"
BOUND = 1.1
PEER = "llama.cpp"


def run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr.decode(errors='replace')[-2000:]}")
    return (done.stdout + done.stderr).decode(errors="replace")


def mean_divergence(output: str) -> float:
    found = re.search(r"Mean +KLD: +(\S+)", output)
    if not found:
        raise RuntimeError(f"no divergence was printed; llama-perplexity needs 100 predictions:\n{output[-2000:]}")
    return float(found[1])


@dataclass(frozen=True)
class Baseline:
    """A quantized model, the same weights in F32, and what llama.cpp's arithmetic adds."""

    quantized: Path
    expanded: Path
    compare: list[object]  # the arguments with which `perplexity` measures against the F32 run
    peer: float


def make_baseline(
    wayra: Path, floats: Path, mix: str, text: Path, folder: Path, context: int, chunks: int, threads: int
) -> Baseline:
    """Quantizes the GGUF file `floats`, and leaves its files in `folder`."""
    quantized, expanded, logits = (folder / name for name in ("quantized.gguf", "expanded.gguf", "logits"))
    run("llama-quantize", floats, quantized, mix, threads)
    run(wayra, "quantize", "--allow-requantize", quantized, expanded, "F32")
    shared = ["-c", context, "-t", threads, "--kl-divergence-base", logits]
    exact = ["-dev", "cpu", "-ctk", "f32", "-ctv", "f32"]
    run(wayra, "perplexity", "-m", expanded, "-f", text, "--chunks", chunks, *exact, *shared)
    compare = ["-m", quantized, "--kl-divergence", *shared]
    # From 32 rows on, a llama.cpp built with BLAS expands the weights to f32 instead of running its own kernels.
    peer = mean_divergence(run("llama-perplexity", "--no-warmup", "-ub", 16, *compare))
    return Baseline(quantized, expanded, compare, peer)


def divergences(
    wayra: Path,
    floats: Path,
    mix: str,
    text: Path,
    devices: list[str],
    context: int,
    chunks: int = -1,
    threads: int = 2,
) -> dict[str, float]:
    """The mean KL divergence from f32 of llama.cpp and of each device, once the GGUF file `floats` is quantized."""
    with tempfile.TemporaryDirectory() as folder:
        base = make_baseline(wayra, floats, mix, text, Path(folder), context, chunks, threads)
        found = {device: mean_divergence(run(wayra, "perplexity", "-dev", device, *base.compare)) for device in devices}
    return {PEER: base.peer} | found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a Hugging Face folder, or a GGUF file of floats")
    parser.add_argument("--text", type=Path, default=SAMPLE_TEXT, help="at least two chunks of text")
    parser.add_argument("--devices", default="cpu", help="a comma list (default: %(default)s)")
    parser.add_argument("--mixes", default="Q4_0,Q4_K_M,Q5_K_M,Q6_K,Q8_0", help="default: %(default)s")
    parser.add_argument("--context", type=int, default=256, help="tokens in a chunk (default: %(default)s)")
    parser.add_argument("--chunks", type=int, default=-1, help="the most chunks to score (default: all)")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--wayra", type=Path, default=ROOT / "build" / "bin" / "wayra")
    args = parser.parse_args()

    devices = args.devices.split(",")
    print("| mix | " + " | ".join([PEER, *devices]) + " |\n|---|" + "---:|" * (len(devices) + 1), flush=True)
    within = True
    with tempfile.TemporaryDirectory() as folder:
        floats = Path(folder) / "floats.gguf"
        run(args.wayra, "quantize", args.model, floats, "F32")
        for mix in args.mixes.split(","):
            found = divergences(args.wayra, floats, mix, args.text, devices, args.context, args.chunks, args.threads)
            cells = [f"{found[device]:.6f} ({found[device] / found[PEER]:.2f}x)" for device in devices]
            print(f"| {mix} | {found[PEER]:.6f} | " + " | ".join(cells) + " |", flush=True)
            within &= all(found[device] <= BOUND * found[PEER] for device in devices)
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
