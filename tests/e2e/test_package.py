"""The archive, unpacked elsewhere and run with an empty environment."""

import os
import pty
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from conftest import ROOT

TOOLS = ROOT / ".deps" / "env" / "bin"
BUILD_FOLDERS = [str(ROOT), ".deps"]
QUESTION = "What is the capital of France?"


def run(*command, **variables):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=variables, cwd="/", timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def tool(*command, **variables):
    return run(*command, PATH=f"{TOOLS}:{os.environ['PATH']}", **variables).stdout


@pytest.fixture(scope="module")
def prefix(bin_dir, tmp_path_factory):
    config = bin_dir.parent / "CPackConfig.cmake"
    if not config.exists():
        pytest.skip("the programs are not in their build folder")
    folder = tmp_path_factory.mktemp("package")
    tool("cpack", "--config", config, "-B", folder / "packed")
    (archive,) = (folder / "packed").glob("wayra-*.tar.gz")
    tool("tar", "-xf", archive, "-C", folder)
    shutil.rmtree(folder / "packed")
    (unpacked,) = folder.iterdir()
    yield unpacked.rename(folder / "moved")
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def answer(prefix, chat_model):
    return run(
        prefix / "bin/wayra", "run", "-m", chat_model, "-p", QUESTION, "--temp", 0, "-c", 2048, "-dev", "cpu"
    ).stdout


def test_the_program_chats(answer):
    assert "Paris" in answer


def test_line_editing_finds_the_systems_terminals(prefix, scripted_model):
    if not any(Path(folder, "terminfo/x/xterm").exists() for folder in ("/lib", "/usr/share")):
        pytest.skip("this system describes no xterm")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"/exit\n")
    command = [prefix / "bin/wayra", "run", "-m", scripted_model, "-dev", "cpu"]
    subprocess.run(command, stdin=terminal, stdout=terminal, stderr=terminal, env={"TERM": "xterm"}, timeout=60)
    os.close(terminal)
    shown = b""
    with open(keyboard, "rb", buffering=0) as screen, suppress(OSError):  # its end is an I/O error
        while more := screen.read(4096):
            shown += more
    assert b"Ctrl-D leaves" in shown and b"termcap" not in shown


def test_it_holds_the_modules_that_were_built_and_they_load(prefix, bin_dir):
    built = {file.name for file in bin_dir.glob("../lib/libwayra*.so")}
    assert {file.name for file in prefix.glob("lib/*.so")} == built
    for binary in [prefix / "bin/wayra", *prefix.glob("lib/*.so")]:
        missing = re.findall(r"(\S+) => not found", tool("ldd", binary))
        assert all(name.startswith("libsycl") for name in missing), binary
    assert "cpu" in run(prefix / "bin/wayra", "devices", OCL_ICD_VENDORS=os.devnull, VK_DRIVER_FILES=os.devnull).stdout


def test_nothing_leads_back_to_the_build(prefix):
    for binary in [prefix / "bin/wayra", *prefix.glob("lib/**/*.so*")]:
        for paths in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", tool("readelf", "-d", binary)):
            assert all(path.startswith("$ORIGIN") for path in paths.split(":")), binary
        assert not any(folder in tool("ldd", binary) for folder in BUILD_FOLDERS), binary
    for file in prefix.glob("lib/*/**/*.*"):
        assert b"/.deps/" not in file.read_bytes(), file


def test_the_build_itself_never_searches_the_current_folder(bin_dir):
    for paths in re.findall(r"\(RUNPATH\).*\[(.*)\]", tool("readelf", "-d", bin_dir / "wayra")):
        assert all(paths.split(":"))


def test_bundled_libraries_bring_their_licences(prefix):
    if not (prefix / "lib/wayra").exists():
        pytest.skip("this build uses the system's libraries")
    licensed = {folder.name for folder in prefix.glob("share/doc/wayra/licenses/*") if any(folder.iterdir())}
    assert licensed >= {"cli11", "fmt", "libedit", "libhwy", "libstdcxx", "ncurses", "openssl", "pcre2"}


def test_the_examples_build_through_find_package(prefix, chat_model, answer, tmp_path):
    tool("cmake", "-S", prefix / "share/doc/wayra/examples", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    tool("cmake", "--build", tmp_path)
    assert run(tmp_path / "classify", "cpu").stdout.startswith("input 0: class 3")
    assert run(tmp_path / "chat", chat_model, QUESTION, "cpu").stdout == answer


def test_the_c_example_builds_through_pkg_config(prefix, chat_model, answer, tmp_path):
    flags = shlex.split(tool("pkg-config", "--cflags", "--libs", "wayra", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"))
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    source = prefix / "share/doc/wayra/examples/chat.c"
    tool("cc", *strict, source, *flags, f"-Wl,-rpath,{prefix}/lib", "-o", tmp_path / "chat")
    assert run(tmp_path / "chat", chat_model, QUESTION, "cpu").stdout == answer
