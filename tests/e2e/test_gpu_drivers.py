"""The OpenCL, Vulkan and SYCL back ends, on drivers that run their kernels on the processor."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from on_runtime import RUNTIMES


class Target(NamedTuple):
    runtime: str
    device: str
    shard: str
    flags: tuple[str, ...] = ()


# OpenCL and Vulkan compile a kernel for each weight format, which takes most of the time. So each of their targets runs
# a share of the cases, and no two the same. WAYRA_ALL_OPS=1 runs whole selections instead.
TARGETS = {
    "sycl64": Target("emulated", "sycl", "1/1", ("--subgroup-width", "64")),
    "sycl32": Target("emulated", "sycl", "1/1", ("--subgroup-width", "32")),
    "sycl16": Target("emulated", "sycl", "1/1", ("--subgroup-width", "16")),
    "lavapipe": Target("validated", "vulkan", "6/72"),
    "lavapipe_splitting_columns": Target("validated", "vulkan", "1/1", ("-p", "Q4_K n=101")),
    "lavapipe_without_subgroups": Target("validated", "vulkan", "7/36", ("--subgroup-width", "1")),
    "lavapipe_as_a_gpu": Target("validated", "vulkan", "8/144", ("--baseline-gpu",)),
    "intel": Target("emulated", "opencl", "4/12"),
    "pocl": Target("pocl", "opencl", "5/24"),
    # Oclgrind is slow, cannot build the kernels of grid formats, and unlike other drivers misorders ties in ARGSORT.
    "oclgrind_plain": Target(
        "oclgrind", "opencl", "1/5", ("-o", "CPY,ADD,NORM,CUMSUM,SOFT_MAX", "-p", "[37, 5, 3, 2]")
    ),
    "oclgrind_product": Target("oclgrind", "opencl", "1/1", ("-p", "k=768, 1 rows, no norm, Q3_K")),
    "oclgrind_attention": Target(
        "oclgrind", "opencl", "1/1", ("-p", "Q8_0 cache, 4/2 heads of 64, adjacent rope, cached+added tokens 70+1")
    ),
}
SMALL_JOB = ["ops", "test", "-o", "RMS_NORM", "--shard", "1/1000"]


def run_on(bin_dir, runtime, *arguments, **variables):
    command = [*RUNTIMES[runtime].wrapper, bin_dir / "wayra", *arguments]
    environment = RUNTIMES[runtime].environment() | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=7200)


def lack(bin_dir, runtime, device):
    if not RUNTIMES[runtime].is_installed():
        return f"{runtime} is not installed; run: {RUNTIMES[runtime].install}"
    if not (bin_dir.parent / "lib" / f"libwayra-{device}.so").exists():
        return f"this build has no {device} back end"
    return None


def need(bin_dir, runtime, device):
    if reason := lack(bin_dir, runtime, device):
        (pytest.fail if os.environ.get("WAYRA_REQUIRE_DRIVERS") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def op_tests(request, bin_dir):
    """Starts the runs of all the selected targets, since a driver compiles on one core."""

    def run(target):
        shard = "1/1" if os.environ.get("WAYRA_ALL_OPS") else target.shard
        job = ["ops", "test", "-dev", target.device, "-t", "1", "--shard", shard, *target.flags]
        return run_on(bin_dir, target.runtime, *job)

    names = [item.callspec.params["name"] for item in request.session.items if "op_tests" in item.fixturenames]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        yield {name: pool.submit(run, TARGETS[name]) for name in names if not lack(bin_dir, *TARGETS[name][:2])}


@pytest.mark.parametrize("name", TARGETS)
def test_ops_match_the_reference(name, op_tests, bin_dir):
    need(bin_dir, *TARGETS[name][:2])
    done = op_tests[name].result()
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^\d+ passed, 0 failed, 0 skipped\n\Z", done.stdout, re.MULTILINE), done.stdout
    # The validation layers report on the first stream and Oclgrind on the second. Neither changes the exit status.
    assert "Validation" not in done.stdout, done.stdout
    assert not re.search("Validation|Invalid|data race|divergence|Oclgrind", done.stderr), done.stderr


@pytest.mark.parametrize(("runtime", "device"), [("pocl", "opencl"), ("lavapipe", "vulkan"), ("intel", "sycl")])
def test_a_software_gpu_comes_after_the_cpu(runtime, device, bin_dir):
    need(bin_dir, runtime, device)
    listed = run_on(bin_dir, runtime, "devices").stdout
    assert re.search(rf"^cpu .*^{device}0 [^\n]*software", listed, re.MULTILINE | re.DOTALL), listed


@pytest.mark.parametrize(
    ("runtime", "device", "message"),
    [
        ("pocl", "vulkan", "no Vulkan driver is installed"),
        ("lavapipe", "sycl", "it needs Intel's Level Zero or OpenCL"),
    ],
)
def test_a_missing_driver_is_named(runtime, device, message, bin_dir):
    need(bin_dir, runtime, device)
    done = run_on(bin_dir, runtime, *SMALL_JOB, "-dev", device, ONEAPI_DEVICE_SELECTOR="opencl:*")
    assert done.returncode == 1
    assert message in done.stderr


def test_a_width_that_the_device_lacks_is_refused(bin_dir):
    need(bin_dir, "lavapipe", "vulkan")
    done = run_on(bin_dir, "lavapipe", *SMALL_JOB, "-dev", "vulkan", "--subgroup-width", "64")
    assert done.returncode == 1
    assert "vulkan0 has no sub-groups of 64" in done.stderr


def test_sycl_notices_a_request_for_a_width_that_was_ignored(bin_dir):
    """As AMD's compiler may, Intel's runtime ignores it when told not to optimize."""
    need(bin_dir, "intel", "sycl")
    job = [*SMALL_JOB, "-dev", "sycl", "--subgroup-width", "32"]
    done = run_on(bin_dir, "intel", *job, SYCL_PROGRAM_COMPILE_OPTIONS="-cl-opt-disable")
    assert done.returncode == 1
    assert "sycl0 runs sub-groups of 1 where 32 were asked for" in done.stdout


@pytest.mark.parametrize(
    ("function", "result", "message"),
    [
        ("vkQueueSubmit", -4, r"vulkan0 was lost while submitting work \(VK_ERROR_DEVICE_LOST\)"),
        ("vkAllocateMemory", -2, r"vulkan0 has too little memory for \d+ more bytes \(VK_ERROR_OUT_OF_DEVICE_MEMORY\)"),
        ("vkCreateComputePipelines", -3, r"could not build kernel plain_\w+;"),
    ],
)
def test_a_failure_of_vulkan_is_named(function, result, message, bin_dir, tmp_path):
    need(bin_dir, "lavapipe", "vulkan")
    fault = tmp_path / "fault.so"
    source = f'extern "C" int {function}() {{ return {result}; }}'
    subprocess.run(["c++", "-shared", "-fPIC", "-xc++", "-", "-o", fault], input=source, text=True, check=True)
    done = run_on(bin_dir, "lavapipe", *SMALL_JOB, "-v", "-dev", "vulkan", LD_PRELOAD=str(fault))
    assert done.returncode == 1
    assert re.search(message, done.stdout + done.stderr), done.stdout + done.stderr
