"""Times `wayra tokenize` and the `tokenizers` package on one text, and checks that their ids are equal.

Wayra's time is its whole process: loading the tokenizer and printing the ids too. The package's is encoding alone.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

from tokenizers import Tokenizer


def time_wayra(program: Path, folder: Path, file: Path) -> tuple[float, list[int]]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([program, "tokenize", "-m", folder, "-f", file, "--ids"], stdout=subprocess.PIPE, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, json.loads(done.stdout)


def time_package(folder: Path, file: Path) -> tuple[float, list[int]]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    text = file.read_bytes().decode("utf-8-sig")
    start = time.process_time()
    [encoding] = tokenizer.encode_batch_fast([text])  # its fastest way: no offsets are tracked
    return time.process_time() - start, encoding.ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a Hugging Face folder with tokenizer.json")
    parser.add_argument("file", type=Path)
    parser.add_argument("--program", type=Path, default=Path("build/bin/wayra"))
    arguments = parser.parse_args()
    ours, our_ids = time_wayra(arguments.program, arguments.folder, arguments.file)
    theirs, their_ids = time_package(arguments.folder, arguments.file)
    print(f"{len(our_ids)} tokens; CPU seconds: wayra {ours:.2f}, tokenizers {theirs:.2f} ({theirs / ours:.1f}x)")
    sys.exit(None if our_ids == their_ids else "the ids differ")


if __name__ == "__main__":
    main()
