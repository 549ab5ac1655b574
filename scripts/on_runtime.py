#!/usr/bin/env python3
"""Runs a command with one driver that executes GPU kernels on the processor, and with no other driver.

usage: on_runtime.py pocl|intel|emulated|oclgrind|lavapipe|validated COMMAND...

`intel` serves both OpenCL and SYCL. So does `emulated`, which is the same driver running a sub-group as a loop: it
compiles a kernel in a second, where vectors of 64 take minutes.
`validated` is lavapipe under Vulkan's validation layers.
"""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

DEPS = Path(__file__).resolve().parents[1] / ".deps"
NO_DRIVERS = {"OCL_ICD_VENDORS": os.devnull, "VK_DRIVER_FILES": os.devnull}


@dataclass(frozen=True)
class Runtime:
    variables: dict[str, str]
    install: str  # the command that provides it
    file: Path | None = None  # exists once it is installed
    wrapper: tuple[str, ...] = ()

    def is_installed(self) -> bool:
        return self.file.exists() if self.file else shutil.which(self.wrapper[0]) is not None

    def environment(self) -> dict[str, str]:
        return os.environ | NO_DRIVERS | self.variables


def from_deps(name: str, variable: str, path: str, **more: str) -> Runtime:
    file = DEPS / name / path
    return Runtime({variable: str(file), **more}, f"python3 scripts/install_deps.py {name}", file)


def intel(**more: str) -> Runtime:
    return from_deps("sycl", "OCL_ICD_VENDORS", "etc/OpenCL/vendors", LD_LIBRARY_PATH=str(DEPS / "sycl/lib"), **more)


def lavapipe(**more: str) -> Runtime:
    return from_deps("lavapipe", "VK_DRIVER_FILES", f"share/vulkan/icd.d/lvp_icd.{os.uname().machine}.json", **more)


RUNTIMES = {
    # PoCL would otherwise compile each kernel a second time, when it is launched.
    "pocl": from_deps("pocl", "OCL_ICD_VENDORS", "etc/OpenCL/vendors", POCL_WORK_GROUP_SPECIALIZATION="0"),
    "intel": intel(),
    "emulated": intel(CL_CONFIG_LLVM_OPTIONS="-force-attribute=optnone -force-attribute=noinline"),
    "oclgrind": Runtime({}, "apt-get install oclgrind", wrapper=("oclgrind", "--data-races", "--check-api")),
    "lavapipe": lavapipe(),
    "validated": lavapipe(
        LD_LIBRARY_PATH=str(DEPS / "lavapipe/lib"),  # the layer's manifest gives no path
        VK_LAYER_PATH=str(DEPS / "lavapipe/share/vulkan/explicit_layer.d"),
        VK_INSTANCE_LAYERS="VK_LAYER_KHRONOS_validation",
        VK_KHRONOS_VALIDATION_VALIDATE_SYNC="true",
    ),
}


def main(arguments: list[str]) -> None:
    if len(arguments) < 2 or arguments[0] not in RUNTIMES:
        sys.exit(__doc__)
    runtime = RUNTIMES[arguments[0]]
    if not runtime.is_installed():
        sys.exit(f"error: {arguments[0]} is not installed; run: {runtime.install}")
    command = [*runtime.wrapper, *arguments[1:]]
    if shutil.which(arguments[1]) is None:
        sys.exit(f"error: there is no program {arguments[1]}")
    os.execvpe(command[0], command, runtime.environment())


if __name__ == "__main__":
    main(sys.argv[1:])
