"""What is particular to OpenCL: its cache of programs, and its compiler's log."""

import pytest
from on_runtime import RUNTIMES

ONE_KERNEL = ["ops", "test", "-dev", "opencl", "-o", "GET_ROWS", "-p", "Q4_K weight [256, 77]"]


@pytest.fixture
def pocl(wayra, tmp_path):
    environment = RUNTIMES["pocl"].environment()
    if "opencl0" not in wayra("devices", env=environment).stdout:
        pytest.skip("there is no PoCL device")
    return environment | {"XDG_CACHE_HOME": str(tmp_path)}


def test_a_program_is_kept_and_a_damaged_one_is_built_again(wayra, pocl, tmp_path):
    wayra(*ONE_KERNEL, env=pocl)
    (program,) = (tmp_path / "wayra" / "opencl").iterdir()
    first = program.stat()
    wayra(*ONE_KERNEL, env=pocl)
    assert program.stat().st_mtime_ns == first.st_mtime_ns

    damaged = program.read_bytes()[:-100] + b"x" * 100
    program.write_bytes(damaged)
    assert "1 passed, 0 failed" in wayra(*ONE_KERNEL, env=pocl).stdout
    assert program.read_bytes() != damaged


def test_a_failed_build_names_the_kernel_and_gives_the_log(wayra, pocl):
    output = wayra(*ONE_KERNEL, env=pocl | {"POCL_EXTRA_BUILD_FLAGS": "-Dhalves_of=missing("}, status=1).stdout
    assert "the driver of opencl0 could not build kernel weight_rows" in output
    assert "CL_BUILD_PROGRAM_FAILURE" in output
    assert "error" in output
