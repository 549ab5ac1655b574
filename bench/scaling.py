#!/usr/bin/env python3
"""Measures processor time and peak memory at a usual size and at ten times that, through the command line and HTTP.

The model is tiny and attends to a window, so its own work is linear and hides nothing else. Needs numpy and GNU time.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count, islice, product
from pathlib import Path
from string import ascii_lowercase

import synthetic_gguf
from synthetic_gguf import Shape

TINY = Shape("llama", layers=1, width=32, ffn=32, heads=1, kv_heads=1, head_dim=32, vocab=1024, tied=True)
PROSE = (Path(__file__).parent / "sample_text.txt").read_text()
CONTEXT = 1 << 20  # the largest case needs it

Body = dict[str, object]


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float


def vocabulary(size: int) -> tuple[list[str], list[str]]:
    """The bytes, then ever longer words with a merge for each, and two control tokens."""
    spellings = ("".join(letters) for length in count(2) for letters in product(ascii_lowercase, repeat=length))
    words = list(islice(spellings, size - 258))
    *rest, start, end = synthetic_gguf.vocabulary(259)
    return [*rest[:256], *words, start, end], [f"{word[:-1]} {word[-1]}" for word in words]


class Bench:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program, self.folder = program, folder

    def model(self, layers: int = TINY.layers, vocab: int = TINY.vocab) -> Path:
        path = self.folder / f"{layers}-{vocab}.gguf"
        if not path.exists():
            shape = replace(TINY, layers=layers, vocab=vocab)
            tokens, merges = vocabulary(vocab)
            pairs = synthetic_gguf.metadata(shape, "Q8_0") | {"tokenizer.ggml.tokens": tokens}
            pairs |= {"tokenizer.ggml.merges": merges, "llama.attention.sliding_window": 64}
            pairs |= {"llama.context_length": CONTEXT}
            listed = list(synthetic_gguf.tensors(shape, "Q8_0"))
            synthetic_gguf.write_listed(str(path), pairs, listed, synthetic_gguf.weights, 0)
        return path

    def tokenizer_folder(self, vocab: int) -> Path:
        tokens, merges = vocabulary(vocab)
        model = {"vocab": {token: index for index, token in enumerate(tokens)}, "merges": merges}
        (self.folder / "tokenizer.json").write_text(
            json.dumps({"model": model, "pre_tokenizer": {"type": "ByteLevel"}})
        )
        return self.folder

    def prompt_file(self, size: int) -> Path:
        (self.folder / "prompt.txt").write_text(prose(size))
        return self.folder / "prompt.txt"

    def command(self, *arguments: object) -> Cost:
        # A child of this process would start with its peak of memory.
        command = ["time", "-f", "%U %S %M", self.program, *arguments]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=False)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        user, system, kibibytes = map(float, done.stderr.split()[-3:])
        return Cost(user + system, kibibytes / 1024)

    def run(self, model: Path, *flags: object, context: int = 256) -> Cost:
        return self.command("run", "-m", model, "-dev", "cpu", "-t", 1, "-c", context, "-n", 16, "-s", 1, *flags)

    def request(self, model: Path, path: str, body: Body, context: int = CONTEXT) -> Cost:
        """Of the whole server, from its start."""
        command = [self.program, "serve", "-m", model, "--port", 0, "-dev", "cpu", "-t", 1, "-c", context, "-np", 1]
        with subprocess.Popen([*map(str, command), "-n", "16"], stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr is not None
                address = next(found[1] for line in server.stderr if (found := re.search(r"listening on (\S+)", line)))
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                direct.open(address + path, json.dumps(body).encode()).read()
                peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
                processor_clock = ~server.pid << 3 | 2  # what clock_getcpuclockid gives
                return Cost(time.clock_gettime(processor_clock), int(peak) / 1024)
            finally:
                server.kill()


def prose(size: int) -> str:
    return (PROSE * (size // len(PROSE) + 1))[:size]


def turns(size: int) -> list[Body]:
    return [{"role": "assistant" if index % 2 else "user", "content": f"Message {index}."} for index in range(size + 1)]


def tool_turns(size: int) -> list[Body]:
    messages = turns(0)
    for index in range(size // 2):
        call = {"id": f"c{index}", "function": {"name": "f", "arguments": '{"a": 1}'}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": f"c{index}"}]
    return messages


def tools(size: int) -> list[Body]:
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    return [{"type": "function", "function": {"name": f"f{index}", "parameters": parameters}} for index in range(size)]


def cases(bench: Bench) -> list[tuple[str, int, str, Callable[[int], Cost]]]:
    model, command, run = bench.model, bench.command, bench.run
    chat: Body = {"messages": turns(0), "max_tokens": 16}

    def post(path: str, **fields: object) -> Cost:
        return bench.request(model(), path, fields)

    def serve(file: Path, **fields: object) -> Cost:
        return bench.request(file, "/v1/chat/completions", chat | fields, 256)

    def layered(tensors: int) -> Path:
        return model(layers=tensors // 9)

    text, prompt, messages, tensors, words = 10**6, 40_000, 1000, 900, 128_000
    return [
        (
            "prompt, characters",
            text,
            "`tokenize`",
            lambda n: command("tokenize", "-m", model(), "-f", bench.prompt_file(n), "--ids"),
        ),
        ("", 2 * text // 10, "`/tokenize`", lambda n: post("/tokenize", content=prose(n))),
        ("", prompt, "`run`", lambda n: run(model(), "-f", bench.prompt_file(n), context=CONTEXT)),
        ("", prompt, "`/completion`", lambda n: post("/completion", prompt=prose(n))),
        ("messages", messages, "`/v1/chat/completions`", lambda n: post("/v1/chat/completions", messages=turns(n))),
        ("", messages, "`/v1/messages`", lambda n: post("/v1/messages", messages=turns(n), max_tokens=16)),
        ("", messages, "`/v1/responses`", lambda n: post("/v1/responses", input=turns(n))),
        ("", messages, "`/api/chat`", lambda n: post("/api/chat", messages=turns(n))),
        (
            "tool calls and results",
            messages,
            "`/v1/chat/completions`",
            lambda n: post("/v1/chat/completions", messages=tool_turns(n)),
        ),
        (
            "tools, one to be called",
            100,
            "`/v1/chat/completions`",
            lambda n: post("/v1/chat/completions", **chat, tools=tools(n), tool_choice="required"),
        ),
        ("tensors", tensors, "`inspect`", lambda n: command("inspect", layered(n))),
        (
            "",
            tensors,
            "`quantize`",
            lambda n: command("quantize", "--allow-requantize", layered(n), bench.folder / "out.gguf", "Q4_0", 1),
        ),
        ("", tensors, "`run`", lambda n: run(layered(n), "-p", "Hi")),
        ("", tensors, "`/v1/chat/completions`", lambda n: serve(layered(n))),
        ("vocabulary", words, "`tokenize`, GGUF", lambda n: command("tokenize", "-m", model(vocab=n), "-p", "Hi")),
        (
            "",
            words,
            "`tokenize`, `tokenizer.json`",
            lambda n: command("tokenize", "-m", bench.tokenizer_folder(n), "-p", "Hi"),
        ),
        ("", words, "`run`", lambda n: run(model(vocab=n), "-p", "Hi")),
        (
            "",
            words,
            "`/v1/chat/completions`, with a schema",
            lambda n: serve(model(vocab=n), json_schema={"type": "object"}),
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/bin/wayra"))
    parser.add_argument("--rows", default="", help="only those whose first column holds this")
    arguments = parser.parse_args()
    print("| what | usual size | through | seconds | at ten times | MiB | at ten times |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        group = ""
        for what, size, through, measure in cases(Bench(arguments.program.resolve(), Path(folder))):
            if arguments.rows not in (group := what or group):
                continue
            usual, large = measure(size), measure(10 * size)
            figures = f"{usual.seconds:.2f} | {large.seconds:.2f} | {usual.mebibytes:.0f} | {large.mebibytes:.0f}"
            print(f"| {what} | {size:,} | {through} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
