"""Copies the libraries that some binaries load from a conda environment, and their licences, into an installation.

usage: bundle_libraries.py ENVIRONMENT PREFIX BINARY...
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

HEADER_ONLY = {"cli11", "cpp-httplib", "libvulkan-headers", "nlohmann_json", "opencl-headers"}

# conda writes the environment's path into libraries that look for settings or data. These get the system's instead.
SYSTEM_FOLDERS = {
    b"/share/terminfo": b"/etc/terminfo:/lib/terminfo:/usr/share/terminfo",
    b"/etc": b"/etc",
    b"": b"/usr",
}


def loaded_from(environment: Path, binary: str) -> Iterator[Path]:
    """The libraries by the names that they are asked for."""
    clean = {"PATH": os.environ.get("PATH", os.defpath)}
    listing = subprocess.run(["ldd", binary], env=clean, check=True, capture_output=True, text=True).stdout
    for name, path in re.findall(r"^\s*(\S+) => (.+) \(0x", listing, re.MULTILINE):
        if Path(path).resolve().is_relative_to(environment):
            yield environment / "lib" / name


def relocated(library: bytes, environment: Path) -> bytes:
    """conda pads each such string with zeros, which leave room for a longer one."""
    prefix = os.fsencode(environment)

    def rewrite(match: re.Match[bytes]) -> bytes:
        text = match[1]
        for folder, replacement in SYSTEM_FOLDERS.items():
            text = text.replace(prefix + folder, replacement)
        if len(text) >= len(match[0]):
            sys.exit(f"error: there is no room to replace {os.fsdecode(match[1])}")
        return text.ljust(len(match[0]), b"\0")

    # conda-forge's libtinfo looks for xterm in the folder 78, its first letter in hex; Linux systems have it in x.
    library = library.replace(b"%s/./%02x/%s\0", b"%s/./%c/%s\0\0\0")
    return re.sub(b"(" + re.escape(prefix) + b"[^\0]*)\0+", rewrite, library)


def copy_licences(environment: Path, libraries: set[Path], target: Path) -> None:
    wanted = {str(library.resolve().relative_to(environment)) for library in libraries}
    for path in environment.glob("conda-meta/*.json"):
        package = json.loads(path.read_bytes())
        if package["name"] not in HEADER_ONLY and wanted.isdisjoint(package["files"]):
            continue
        cached = Path(package["extracted_package_dir"]) / "info" / "licenses"
        own = [environment / name for name in package["files"] if name.startswith("share/licenses/")]
        folder = target / package["name"]
        if cached.is_dir():
            shutil.copytree(cached, folder, dirs_exist_ok=True)
        elif own:
            folder.mkdir(parents=True, exist_ok=True)
            for file in own:
                shutil.copy(file, folder)
        else:
            sys.exit(
                f"error: the licence of {package['name']} is gone from {cached}; remove {environment} and run make"
            )


def main(arguments: list[str]) -> None:
    if len(arguments) < 3:
        sys.exit(__doc__)
    environment, prefix = Path(arguments[0]).resolve(), Path(arguments[1])
    libraries = {library for binary in arguments[2:] for library in loaded_from(environment, binary)}
    folder = prefix / "lib" / "wayra"
    folder.mkdir(parents=True, exist_ok=True)
    for library in libraries:
        copy = folder / library.name
        copy.unlink(missing_ok=True)  # a running program may have it mapped
        copy.write_bytes(relocated(library.read_bytes(), environment))
    copy_licences(environment, libraries, prefix / "share" / "doc" / "wayra" / "licenses")


if __name__ == "__main__":
    main(sys.argv[1:])
