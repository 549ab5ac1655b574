#!/usr/bin/env python3
"""Start `wayra serve` on loopback, and time it over HTTP beside `wayra bench`.

Any model will do, those of synthetic_gguf.py too. Flags after `--` go to both commands.

    serve_speed.py -m model.gguf
    serve_speed.py -m small.gguf --streams 1,4 --tokens 32 --prompt 64 --cached 256 --long 512 -- -dev cpu
"""

import argparse
import json
import random
import re
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
PATIENCE = 120  # seconds, for any one thing
LAST_CHUNK = b"\r\n0\r\n\r\n"

# Neither ends within a reply of a random model. The first allows most tokens; the second refuses nearly all.
SCHEMAS: dict[str, dict[str, Any]] = {
    "text": {"type": "object", "properties": {"story": {"type": "string"}}, "required": ["story"]},
    "numbers": {"type": "array", "items": {"type": "integer"}, "minItems": 256},
}

Row = tuple[str, str, str]


class Reply:
    """One streamed completion. Its bytes are only kept as they come, so that reading them costs next to nothing."""

    def __init__(self, port: int, prompt: list[int], tokens: int, **fields: object) -> None:
        body = json.dumps({"prompt": prompt, "max_tokens": tokens, "temperature": 0, "stream": True, **fields})
        head = f"POST /v1/completions HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n"
        self.request = (head + body).encode()
        self.socket = socket.create_connection((HOST, port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.received = bytearray()
        self.sent = 0.0
        self.arrivals: list[float] = []
        self.done = False

    def send(self) -> None:
        self.sent = time.perf_counter()
        self.socket.sendall(self.request)
        self.socket.settimeout(None)  # the selector waits; a timeout would add a system call to each read

    def read(self) -> None:
        data = self.socket.recv(1 << 16)
        if self.arrivals or b"data: " in data:
            self.arrivals.append(time.perf_counter())
        self.received += data
        if not data or not self.received.startswith(b"HTTP/1.1 200"):
            sys.exit(f"a request failed: {self.received[-500:].decode(errors='replace')}")
        self.done = self.received.endswith(LAST_CHUNK)

    def usage(self) -> dict[str, Any]:
        events = re.findall(rb"data: (\{.*)\n", self.received)
        last = json.loads(events[-1])
        if "usage" not in last:
            sys.exit(f"a reply failed: {last}")
        return dict(last["usage"])


def read_until(replies: list[Reply], finished: Callable[[], bool]) -> None:
    deadline = time.perf_counter() + PATIENCE
    with selectors.DefaultSelector() as selector:
        for reply in replies:
            if not reply.done:
                selector.register(reply.socket, selectors.EVENT_READ, reply)
        while not finished():
            if time.perf_counter() > deadline:
                sys.exit(f"the server did not answer within {PATIENCE} s; choose smaller sizes")
            for key, _ in selector.select(1):
                key.data.read()
                if key.data.done:
                    selector.unregister(key.fileobj)


def complete(replies: list[Reply]) -> list[Reply]:
    for reply in replies:
        reply.send()
    read_until(replies, lambda: all(reply.done for reply in replies))
    for reply in replies:
        reply.socket.close()
    return replies


@contextmanager
def running_server(command: list[str]) -> Iterator[int]:
    """Yields the port."""
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as server:
        try:
            deadline = time.perf_counter() + PATIENCE
            while not (found := re.search(rb"listening on http://\S+:(\d+)\n", Path(log.name).read_bytes())):
                if server.poll() is not None or time.perf_counter() > deadline:
                    sys.exit(f"the server did not start:\n{Path(log.name).read_text(errors='replace')[-2000:]}")
                time.sleep(0.02)
            yield int(found[1])
        finally:
            server.kill()


class Client:
    def __init__(self, port: int, options: argparse.Namespace) -> None:
        self.port, self.options = port, options
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{HOST}:{port}/v1/models", timeout=PATIENCE) as response:
            self.vocabulary = range(json.load(response)["data"][0]["meta"]["n_vocab"])
        self.random = random.Random(0)

    def new_prompt(self, size: int) -> list[int]:
        return self.random.choices(self.vocabulary, k=size)

    def median(self, measure: Callable[[], float]) -> float:
        measure()  # builds the engine's programs for these shapes, as the warm-up of `wayra bench` does
        return statistics.median(measure() for _ in range(self.options.repetitions))

    def speed(self, streams: int, **fields: object) -> float:
        """Tokens a second, from the first request's sending to the last one's end."""

        def measure() -> float:
            replies = [Reply(self.port, self.new_prompt(1), self.options.tokens, **fields) for _ in range(streams)]
            complete(replies)
            tokens: int = sum(reply.usage()["completion_tokens"] for reply in replies)
            return tokens / (max(reply.arrivals[-1] for reply in replies) - replies[0].sent)

        return self.median(measure)

    def first_token(self, prompt: list[int], least_cached: int = 0) -> float:
        (reply,) = complete([Reply(self.port, prompt, 1)])
        if (cached := reply.usage()["prompt_tokens_details"]["cached_tokens"]) < least_cached:
            sys.exit(f"only {cached} of {len(prompt)} prompt tokens were cached")
        return reply.arrivals[0] - reply.sent

    def cached_first_token(self) -> float:
        prompt = self.new_prompt(self.options.cached)
        self.first_token(prompt)
        return self.median(lambda: self.first_token(prompt, len(prompt) // 2))

    def stall(self) -> tuple[float, float]:
        """The longest silence of other streams while a long prompt is computed, and how long that takes."""
        others = [Reply(self.port, self.new_prompt(1), -1, ignore_eos=True) for _ in range(self.options.beside)]
        long = Reply(self.port, self.new_prompt(self.options.long), 1)
        for reply in others:
            reply.send()
        read_until(others, lambda: all(len(reply.arrivals) > 2 or reply.done for reply in others))
        long.send()
        read_until([*others, long], lambda: long.done)
        long.usage()
        if any(reply.done for reply in others):
            sys.exit("a stream beside the long prompt ended before it")
        for reply in [*others, long]:
            reply.socket.close()
        start, end = long.sent, long.arrivals[0]
        moments = ([start, *(at for at in reply.arrivals if start < at < end), end] for reply in others)
        return max(later - earlier for times in moments for earlier, later in pairwise(times)), end - start


def engine_speeds(options: argparse.Namespace) -> dict[int, float]:
    command = [options.wayra, "bench", "-m", options.model, "-p", "0", "-n", str(options.tokens), "-o", "json"]
    command += ["--streams", ",".join(map(str, options.streams)), "-r", str(options.repetitions), *options.flags]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, timeout=5 * PATIENCE)
    if done.returncode != 0:
        sys.exit(f"wayra bench failed:\n{done.stderr[-2000:]}")
    return dict(zip(options.streams, (row["avg_ts"] for row in json.loads(done.stdout)), strict=True))


def measurements(client: Client, engine: dict[int, float]) -> Iterator[Row]:
    options = client.options
    served = {}
    for streams in options.streams:
        served[streams] = speed = client.speed(streams, ignore_eos=options.ignore_eos)
        share = f"{speed / engine[streams]:.1%} of `wayra bench`, {engine[streams]:.1f}"
        yield f"tokens a second, {streams} at once", f"{speed:.1f}", share
    seconds = client.median(lambda: client.first_token(client.new_prompt(options.prompt)))
    yield f"first token of {options.prompt}", f"{seconds * 1000:.1f} ms", ""
    yield f"first token of {options.cached}, cached", f"{client.cached_first_token() * 1000:.1f} ms", ""
    silence, seconds = client.stall()
    yield f"longest stall during {options.long}", f"{silence * 1000:.1f} ms", f"the prompt took {seconds:.2f} s"
    for streams in options.streams[:2]:
        for name, schema in SCHEMAS.items():
            speed = client.speed(streams, json_schema=schema)
            cost = f"costs {1 - speed / served[streams]:.1%}"
            yield f"tokens a second, {streams} at once, schema of {name}", f"{speed:.1f}", cost


def parse_options() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be at least 1")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wayra", default=str(Path(__file__).resolve().parents[1] / "build/bin/wayra"))
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument(
        "--streams", type=lambda text: [*map(positive, text.split(","))], default=[1, 32, 64], help="default: 1,32,64"
    )
    for name, default, meaning in [
        ("--tokens", 128, "tokens in each reply"),
        ("--prompt", 512, "tokens in the prompt whose first token is timed"),
        ("--cached", 8000, "tokens in the cached prompt"),
        ("--long", 16000, "tokens in the prompt that may stall others"),
        ("--beside", 4, "streams that run beside it"),
        ("--repetitions", 2, "after a warm-up"),
    ]:
        parser.add_argument(name, type=positive, default=default, help=f"{meaning} (default: {default})")
    parser.add_argument("--ignore-eos", action="store_true", help="for a trained model, whose replies would end early")
    parser.add_argument("flags", nargs="*", help="for both commands, after --")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    engine = engine_speeds(options)
    context = max(options.long, options.cached, options.prompt, options.tokens) + 1024
    cache = (1 + options.beside) * context + max(options.streams) * (options.tokens + 128)
    command = [options.wayra, "serve", "-m", options.model, "--host", HOST, "--port", "0"]
    with running_server([*command, "-c", str(context), "--cache-tokens", str(cache), *options.flags]) as port:
        print("| over HTTP | result | |\n|---|---|---|")
        for row in measurements(Client(port, options), engine):
            print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
