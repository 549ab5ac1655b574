"""Installs the environments that deps/NAME.txt pins into .deps/NAME, unless they are there already.

usage: install_deps.py NAME...

It needs only Python: the conda-forge packages are fetched by py-rattler, which is kept in .deps/installer.
"""

from __future__ import annotations

import asyncio
import fcntl
import importlib.util
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[1]
OLDEST_PYTHON = (3, 10)  # py-rattler's
UNFINISHED = "unfinished"
FROM_PYPI = "pypi:"


class Environment:
    """A folder of packages. A note beside it tells where it was installed, or that this did not finish."""

    def __init__(self, root: Path, name: str) -> None:
        self.prefix = (root / ".deps").resolve() / name
        self.note = self.prefix.with_suffix(".state")
        self.spec_file = root / "deps" / f"{name}.txt"
        lines = (line.partition("#")[0].strip() for line in self.spec_file.read_text(encoding="utf-8-sig").splitlines())
        self.specs = [line for line in lines if line]

    def is_damaged(self) -> bool:
        """Packages hold their own absolute path, so a folder that was moved is as useless as an unfinished one."""
        return self.note.exists() and self.note.read_text() != str(self.prefix)

    def has(self, spec: str) -> bool:
        name, version, *build = spec.replace("==", "").split()
        if name.startswith(FROM_PYPI):
            return any(
                self.prefix.glob(f"lib/python*/site-packages/{name.removeprefix(FROM_PYPI)}-{version}.dist-info")
            )
        return any(self.prefix.glob(f"conda-meta/{name}-{version}-{build[0] if build else '*'}.json"))

    def is_current(self) -> bool:
        return not self.is_damaged() and all(self.has(spec) for spec in self.specs)

    def begin(self) -> None:
        if self.is_damaged() and self.prefix.exists():
            shutil.rmtree(self.prefix)
        self.note.write_text(UNFINISHED)

    def link_system_drivers(self) -> None:
        """conda-forge's OpenCL loader looks for drivers in its own folder alone."""
        link = self.prefix / "etc" / "OpenCL" / "vendors" / "system"
        if any(spec.startswith("ocl-icd ") for spec in self.specs) and not link.is_symlink():
            link.symlink_to("/etc/OpenCL/vendors")

    def finish(self) -> None:
        self.note.write_text(str(self.prefix))


def pip_install(python: Path, arguments: list[str]) -> bool:
    options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary", ":all:"]
    return subprocess.run([str(python), "-I", "-m", "pip", "install", *options, *arguments]).returncode == 0


def installer_python() -> Path:
    """Returns a Python that has py-rattler."""
    if sys.version_info[:2] < OLDEST_PYTHON:
        sys.exit("error: installing needs Python {}.{} or later; name one with PYTHON=...".format(*OLDEST_PYTHON))
    if importlib.util.find_spec("ensurepip") is None:
        sys.exit("error: this Python cannot make virtual environments; on Debian or Ubuntu, install python3-venv")
    installer = Environment(ROOT, "installer")
    python = installer.prefix / "bin" / "python"
    if installer.is_damaged() or not python.exists():
        installer.begin()
        venv.create(installer.prefix, clear=True, symlinks=True, with_pip=True)
    if not pip_install(python, ["-r", str(installer.spec_file)]):
        sys.exit("error: pip could not install py-rattler; check the network, then run the same command again")
    installer.finish()
    return python


async def install(environment: Environment) -> None:
    import rattler  # only the installer's Python has it

    conda = [spec for spec in environment.specs if not spec.startswith(FROM_PYPI)]
    pypi = [spec.removeprefix(FROM_PYPI) for spec in environment.specs if spec.startswith(FROM_PYPI)]
    records = await rattler.solve(["conda-forge"], conda, virtual_packages=rattler.VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"  {len(records)} packages, at most {megabytes:.0f} MB to download", file=sys.stderr)
    environment.begin()
    await rattler.install(records, environment.prefix)
    if pypi and not pip_install(environment.prefix / "bin" / "python", pypi):
        raise RuntimeError(f"pip could not install {', '.join(pypi)}")
    environment.link_system_drivers()
    environment.finish()


def install_and_exit(name: str) -> NoReturn:
    status = 0
    try:
        asyncio.run(install(Environment(ROOT, name)))
    except Exception as error:  # py-rattler's errors share no narrower base
        print(f"error: cannot install deps/{name}.txt: {error}\nIt is safe to run the command again.", file=sys.stderr)
        status = 1
    sys.stderr.flush()
    os._exit(status)  # py-rattler's threads can crash an interpreter that is shutting down


def main(names: list[str]) -> None:
    if names[:1] == ["--in-installer"]:
        install_and_exit(names[1])
    if not names or not all((ROOT / "deps" / f"{name}.txt").exists() for name in names):
        sys.exit(__doc__)
    (ROOT / ".deps").mkdir(exist_ok=True)
    with (ROOT / ".deps" / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in names:
            if Environment(ROOT, name).is_current():
                continue
            print(f"Installing deps/{name}.txt into .deps/{name}", file=sys.stderr)
            if subprocess.run([installer_python(), "-I", __file__, "--in-installer", name], check=False).returncode:
                sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1:])
