"""Configuring the SYCL back end, and compiling it for AMD GPUs."""

import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CMAKE = ROOT / ".deps" / "env" / "bin" / "cmake"
AMD_MACHINE = 224

# The low byte of a code object's flags, from LLVM's AMDGPUUsage.
PROCESSORS = {"gfx90a": 0x3F, "gfx942": 0x4C, "gfx1100": 0x41, "gfx1201": 0x4E}


def configure(folder, target, architectures, *more):
    options = [f"-DWAYRA_SYCL_TARGET={target}", f"-DWAYRA_SYCL_ARCHITECTURES={architectures}", "-DWAYRA_SYCL=ON"]
    command = [CMAKE, "--preset", "pinned", "-B", folder, "-DWAYRA_CUDA=OFF", "-DWAYRA_TESTS=OFF", *options, *more]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("target", "architectures", "message"),
    [
        ("", "", "it must be INTEL, AMD or NVIDIA"),
        ("AMD", "", "The AMD target needs an architecture. Set WAYRA_SYCL_ARCHITECTURES to one or more of gfx"),
        ("amd", "GFX90A;gfx9000", "'gfx9000' is not a known AMD architecture"),
        ("NVIDIA", "gfx942", "'gfx942' is not a known NVIDIA architecture"),
        ("INTEL", "gfx942", "the INTEL target takes none"),
    ],
)
def test_a_wrong_target_stops_the_configure_step(target, architectures, message, tmp_path_factory):
    done = configure(tmp_path_factory.getbasetemp() / "sycl", target, architectures)
    assert done.returncode != 0
    assert message in " ".join(done.stderr.split())


def amd_processors(binary):
    headers = (binary[match.start() : match.start() + 52] for match in re.finditer(b"\x7fELF", binary))
    return {header[48] for header in headers if struct.unpack_from("<H", header, 18)[0] == AMD_MACHINE}


def need_compiler():
    if not (ROOT / ".deps" / "sycl").exists():
        reason = "the SYCL compiler is not installed; run: python3 scripts/install_deps.py sycl"
        (pytest.fail if os.environ.get("WAYRA_REQUIRE_DRIVERS") else pytest.skip)(reason)


def test_a_missing_cuda_toolkit_stops_the_configure_step(tmp_path, tmp_path_factory):
    need_compiler()
    done = configure(tmp_path_factory.getbasetemp() / "sycl", "NVIDIA", "sm_90", f"-DWAYRA_SYCL_CUDA={tmp_path}")
    assert done.returncode != 0
    assert "The NVIDIA target needs a CUDA toolkit" in " ".join(done.stderr.split())


def test_the_module_holds_amd_code_objects():
    need_compiler()
    folder = ROOT / "build-amd"  # beside build/, so that ccache has all but the kernels
    try:
        done = configure(folder, "AMD", ";".join(PROCESSORS))
        assert done.returncode == 0, done.stderr
        subprocess.run([CMAKE, "--build", folder, "--target", "wayra-sycl"], check=True)
        module = (folder / "lib" / "libwayra-sycl.so").read_bytes()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    assert amd_processors(module) == set(PROCESSORS.values())
    assert b"matvec_kernel" in module
