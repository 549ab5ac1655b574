"""The OpenCL, Vulkan and SYCL devices that run their kernels on the processor."""

import os
import subprocess
from typing import NamedTuple

import pytest
from on_runtime import RUNTIMES


class Gpu(NamedTuple):
    runtime: str
    device: str
    width: int = 0
    limits: str = ""  # for tests/drivers/limited_opencl.cpp

    def flags(self):
        return ["--device", self.device, "--subgroup-width", str(self.width)]

    def environment(self, bin_dir):
        limits = dict(f"LIMIT_{limit}".split("=") for limit in self.limits.split())
        preload = {"LD_PRELOAD": str(bin_dir.parent / "lib" / "liblimited_opencl.so")} if limits else {}
        return RUNTIMES[self.runtime].environment() | limits | preload

    def lack(self, bin_dir):
        if not RUNTIMES[self.runtime].is_installed():
            return f"{self.runtime} is not installed; run: {RUNTIMES[self.runtime].install}"
        if not (bin_dir.parent / "lib" / f"libwayra-{self.device}.so").exists():
            return f"this build has no {self.device} back end"
        return None

    def need(self, bin_dir):
        if reason := self.lack(bin_dir):
            (pytest.fail if os.environ.get("WAYRA_REQUIRE_DRIVERS") else pytest.skip)(reason)

    def run(self, bin_dir, *arguments, **variables):
        command = [*RUNTIMES[self.runtime].wrapper, bin_dir / "wayra", *arguments]
        environment = self.environment(bin_dir) | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=7200)


GPUS = {
    "pocl": Gpu("pocl", "opencl"),
    "intel": Gpu("emulated", "opencl"),
    "lavapipe": Gpu("validated", "vulkan"),
    **{f"sycl{width}": Gpu("emulated", "sycl", width) for width in (16, 32, 64)},
    # The least that OpenCL allows a device.
    "least": Gpu("pocl", "opencl", limits="THREADS=1 LOCAL_BYTES=1024 ARGUMENT_BYTES=256 ADDRESS_BITS=32"),
}


def fault_library(folder, function, result):
    """Preloaded, it makes each call of a driver's function give that result."""
    library = folder / "fault.so"
    source = f'extern "C" int {function}() {{ return {result}; }}'
    subprocess.run(["c++", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=source, text=True, check=True)
    return str(library)
