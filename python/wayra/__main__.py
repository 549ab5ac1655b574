"""The `wayra` command, which becomes the program that came with the package."""

import os
import signal
import sys
from pathlib import Path

from . import _native


def main() -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(_native.__file__).parent / "bin" / "wayra", ["wayra", *sys.argv[1:]])


if __name__ == "__main__":
    main()
