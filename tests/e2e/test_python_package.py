"""The installed wheel, in processes of its own with an empty environment."""

import re
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest
from conftest import ROOT

ENDLESS = """
    import os, sys, threading, time, wayra
    model = wayra.Model(sys.argv[1], device="cpu", threads=1, context=8192)
    endless = lambda **options: model.generate("Once", ignore_eos=True, **options)
"""


def run(*command, status=0, cwd="/"):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env={}, cwd=cwd, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def program(*parts):
    return "".join(map(textwrap.dedent, parts))


def interrupt(python, code, *arguments):
    """Presses Ctrl-C once the program has printed a line, and returns the rest of its output."""
    command = [python, "-uc", code, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env={}) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            process.send_signal(signal.SIGINT)
            return process.communicate(timeout=120)[0]
        finally:
            process.kill()


def test_the_command_chats(python, chat_model):
    flags = ["-p", "What is the capital of France?", "--temp", 0, "-c", 512, "-dev", "cpu"]
    assert "Paris" in run(python.with_name("wayra"), "run", "-m", chat_model, *flags).stdout
    assert "--no-such-flag" in run(python, "-m", "wayra", "devices", "--no-such-flag", status=2).stderr


def test_it_holds_the_modules_and_needs_nothing_of_the_build(package, bin_dir):
    folder = Path(package.__file__).parent
    built = {file.name for file in bin_dir.glob("../lib/libwayra*.so")} - {"libwayra-sycl.so"}
    assert {file.name for file in folder.glob("lib/*.so")} >= built
    for binary in [folder / "bin/wayra", *folder.glob("*.so"), *folder.glob("lib/*.so")]:
        assert not re.search(r"not found|\.deps", run("/usr/bin/ldd", binary).stdout), binary


@pytest.mark.parametrize("modules", ["hashlib, numpy, wayra.ops", "wayra.ops, ssl, hashlib, sqlite3"])
def test_it_shares_a_process_with_other_libraries(python, modules):
    assert run(python, "-c", f"import {modules}; print(wayra.ops.relu([-1, 2], device='cpu'))").stdout == "[0. 2.]\n"


def test_the_stubs_match_the_extension(python, tmp_path):
    report = run(
        python, "-m", "mypy.stubtest", "wayra._native", "--concise", "--ignore-disjoint-bases", status=1, cwd=tmp_path
    )
    # stubtest knows neither nanobind's metaclass nor its kind of function.
    of_nanobind = re.compile(r"metaclass differs|is not a function|does not have \*args")
    assert report.stdout and [line for line in report.stdout.splitlines() if not of_nanobind.search(line)] == []


def test_a_users_mistakes_are_found_by_type(python, tmp_path):
    code = """
        import wayra
        model = wayra.Model("a.gguf")
        piece: str = next(model.chat("Hi", stream=True))
        text: str = model.chat("Hi", temperature=0).text
        model.chat("Hi", temprature=0)
        model.chat("Hi", stream=True).text
    """
    report = run(python, "-m", "mypy", "--strict", "-c", program(code), status=1, cwd=tmp_path).stdout
    assert set(re.findall(r"<string>:(\d+): error", report)) == {"6", "7"}


@pytest.mark.parametrize("call", ["endless()", "list(kept := endless(stream=True))"])
def test_ctrl_c_cancels_a_reply(python, chat_model, call):
    code = f"""
        threading.Timer(0.3, print, ["ready"]).start()  # it can only run if the GIL is released
        try:
            {call}
        except KeyboardInterrupt as error:
            kept_too = error
            print(model.generate("Once", max_tokens=2).generated_tokens)
    """
    assert interrupt(python, program(ENDLESS, code), chat_model) == "2\n"


def test_ctrl_c_cancels_an_embedding(python, hub_model):
    code = """
        import sys, threading, wayra
        model = wayra.Model(sys.argv[1], device="cpu", threads=1)
        threading.Timer(2, print, ["ready"]).start()
        try:
            model.embed(["word " * 250] * 10000)
        except KeyboardInterrupt:
            print(model.embed("word").shape)
    """
    assert interrupt(python, program(code), hub_model("sentence-transformers/all-MiniLM-L6-v2")) == "(384,)\n"


@pytest.mark.parametrize(
    "start", ["kept = endless(stream=True)", "threading.Thread(target=endless, daemon=True).start()"]
)
def test_python_exits_in_the_middle_of_a_reply(python, chat_model, start):
    code = f"""
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        sys.modules["slow"] = SlowExit()
        {start}
        time.sleep(0.2)
    """
    assert run(python, "-c", program(ENDLESS, code), chat_model).stderr == ""


def test_a_forked_process_is_told_and_does_not_hang(python, chat_model):
    code = """
        import wayra.ops
        wayra.ops.relu([1], device="cpu")
        if os.fork() == 0:
            try:
                endless()
            except wayra.UnsupportedError as error:
                print("spawn" in str(error), wayra.ops.relu([-1], device="cpu"))
        else:
            sys.exit(os.wait()[1] != 0)
    """
    assert run(python, "-c", program(ENDLESS, code), chat_model).stdout == "True [0.]\n"


def test_the_benchmark_runs(python, bin_dir, scripted_model):
    flags = ["-m", scripted_model, "-dev", "cpu", "-t", 1, "-n", 4, "-r", 2, "--rounds", 1, "--bin", bin_dir]
    table = run(python, ROOT / "bench" / "api_speed.py", *flags).stdout
    assert re.findall(r"^\| (.+?) \| [\d.]+ \|", table, re.MULTILINE) == ["`wayra bench`", "C", "Python"]
