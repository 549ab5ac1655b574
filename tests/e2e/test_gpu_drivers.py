"""The OpenCL, Vulkan and SYCL back ends, on drivers that run their kernels on the processor."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from software_gpus import GPUS, Gpu, fault_library

KERNELS = Path(__file__).resolve().parents[2] / "src" / "backends" / "portable" / "kernels"
SMALL_JOB = ["ops", "test", "-o", "RMS_NORM", "--shard", "1/1000"]
EVERY_CASE = [[]]


def cases(op, *texts, flags=()):
    """By their names, which must each select some."""
    return [["-o", op, "-p", text, *flags] for text in texts]


def as_a_gpu(op, *texts):
    """The variants that a GPU gets, which are compiled for each weight format."""
    return cases(op, *texts, flags=["--baseline-gpu"])


# Between them, these two lists launch every kernel.
EACH_KERNEL = [
    *cases("CPY,ADD,NORM,CUMSUM,SOFT_MAX,ARGMAX,ARGSORT,SET_ROWS", "[37, 5, 3, 2] dense to dense"),
    *cases("CPY", "F32 to Q8_0 [37, 5, 3, 2]", "I32 to I32 [256, 68] transposed to dense"),
    *cases("ARGSORT", "rising [4099, 3] sliced to dense"),
    *cases("ROPE", "three axes, dense"),
    *cases("SOLVE_TRI", "[5, 7, 3, 2] sliced"),
    *cases("SAMPLE", "one row, top-k 2 "),
    *cases("GATED_DELTA_NET", "net, 4/2 heads of 10x7, tokens 1+1+1,"),
    *cases("GET_ROWS", "weight [256, 77]", "weight [96, 77]", "IQ3_S"),
    *cases("MUL_MAT", "F32 [67, 19] dense", "F32 [1, 17] sliced", "k=256, 13 rows, rms norm, IQ2_XS"),
    *cases("MUL_MAT", "k=256, 1 rows, no norm, IQ2_XS n=96", "k=256, 3 rows, no norm, IQ2_XS"),
    *cases("MUL_MAT_ID", "1 tokens, experts Q4_K+Q4_K 256->256, 2 of 6 routed, SILU, norm, residual, decode"),
    *cases("MUL_MAT_ID", "64 tokens, experts F32+F32 75"),
    *cases("FLASH_ATTN_EXT", "4/2 heads of 64, adjacent rope, cached+added tokens 70+1,"),
    *cases("FLASH_ATTN_EXT", "Q8_0 cache, 4/2 heads of 64, adjacent rope, cached+added tokens 70+13"),
]
FOR_SMALL_GROUPS = [
    *cases("MUL_MAT", "k=256, 1 rows, no norm, IQ2_XS n=96"),
    *cases("SAMPLE", "sampling from 1,"),
    *cases("FLASH_ATTN_EXT", "F16 cache, 4/2 heads of 64, adjacent rope, cached+added tokens 70+1,"),
]
GPU_VARIANTS = [
    *as_a_gpu("MUL_MAT", "k=512, 1 rows, rms norm, Q4_K n=128"),
    *as_a_gpu("FLASH_ATTN_EXT", "F16 cache, 4/2 heads of 64, adjacent rope, cached+added tokens 70+1,"),
    *as_a_gpu("FLASH_ATTN_EXT", "Q8_0 cache, 4/2 heads of 64, adjacent rope, cached+added tokens 70+13"),
    *as_a_gpu("MUL_MAT", "k=768, 3 rows, no norm, IQ2_XS", "k=1023, 1 rows, no norm, F16"),
    *as_a_gpu("MUL_MAT", "k=736, 64 rows, no norm, IQ4_NL n=75, decode"),
]
# Intel's optimizer gets these wrong in a kernel that serves every format and requires a sub-group width.
NOT_VECTORIZED = cases("MUL_MAT", "k=256, 1 rows, rms norm, Q3_K n=75,", "k=512, 1 rows, rms norm, Q5_0 n=128,")
CUT_WEIGHTS = [
    *cases("GET_ROWS", "weight"),
    *cases("MUL_MAT", " 1 rows,", "k=256, 13 rows", "stack of"),
    *cases("MUL_MAT_ID", "1 tokens", "weight, dense"),
]

TARGETS = {
    **{name: (gpu, EVERY_CASE) for name, gpu in GPUS.items()},
    "lavapipe_without_subgroups": (Gpu("validated", "vulkan", 1), cases("MUL_MAT,RMS_NORM,CUMSUM", "[")),
    "lavapipe_as_a_gpu": (GPUS["lavapipe"], GPU_VARIANTS),
    "lavapipe_beyond_a_binding": (GPUS["lavapipe"], cases("MUL_MAT", "beyond a buffer binding", flags=["--large"])),
    "intel_as_a_gpu": (GPUS["intel"], GPU_VARIANTS),
    "intel_optimized": (Gpu("intel", "opencl"), NOT_VECTORIZED),
    "sycl_optimized": (Gpu("intel", "sycl"), NOT_VECTORIZED),
    "kernels_of_64_threads": (Gpu("emulated", "opencl", limits="KERNEL_THREADS=64"), EACH_KERNEL),
    "small_buffers": (Gpu("pocl", "opencl", limits="BUFFER_BYTES=32768"), CUT_WEIGHTS),
}


def run_cases(bin_dir, gpu, selections, **variables):
    return [gpu.run(bin_dir, "ops", "test", "-t", "1", *gpu.flags(), *one, **variables) for one in selections]


def check(runs, may_skip=False):
    for done in runs:
        assert done.returncode == 0, (done.args, done.stdout + done.stderr)
        assert may_skip or done.stdout.endswith(" 0 failed, 0 skipped\n"), done.stdout
        # The validation layers report on the first stream and Oclgrind on the second. Neither changes the exit status.
        assert "Validation" not in done.stdout, done.stdout
        assert not re.search("Validation|Invalid|data race|divergence|Oclgrind", done.stderr), done.stderr


@pytest.fixture(scope="module")
def op_tests(request, bin_dir):
    """Starts the runs of all the selected targets, since a driver compiles on one core."""
    names = [item.callspec.params["name"] for item in request.session.items if "op_tests" in item.fixturenames]
    present = [name for name in names if not TARGETS[name][0].lack(bin_dir)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        yield {name: pool.submit(run_cases, bin_dir, *TARGETS[name]) for name in present}


@pytest.mark.parametrize("name", TARGETS)
def test_ops_match_the_reference(name, op_tests, bin_dir):
    TARGETS[name][0].need(bin_dir)
    # Only weights are cut to fit a buffer, so cases with larger activations are skipped.
    check(op_tests[name].result(), may_skip=name == "small_buffers")


def test_oclgrind_finds_no_fault_in_any_kernel(bin_dir, tmp_path):
    oclgrind = Gpu("oclgrind", "opencl")
    oclgrind.need(bin_dir)
    cache = {"XDG_CACHE_HOME": str(tmp_path)}
    # With several compute units, decoding is split and merged.
    check(run_cases(bin_dir, oclgrind, EACH_KERNEL + GPU_VARIANTS[:2], OCLGRIND_COMPUTE_UNITS="4", **cache))
    small = {"OCLGRIND_MAX_WGSIZE": "16", "OCLGRIND_LOCAL_MEM_SIZE": "1024"}
    check(run_cases(bin_dir, oclgrind, FOR_SMALL_GROUPS, **small, **cache))
    programs = b"".join(file.read_bytes() for file in (tmp_path / "wayra" / "opencl").iterdir())
    unused = {file.stem for file in KERNELS.glob("*.kernel") if f"{file.stem}_kernel".encode() not in programs}
    assert unused == {"read_memory"}


@pytest.mark.parametrize("name", ["pocl", "lavapipe", "sycl16"])
def test_a_software_gpu_comes_after_the_cpu(name, bin_dir):
    gpu = GPUS[name]
    gpu.need(bin_dir)
    listed = gpu.run(bin_dir, "devices").stdout
    assert re.search(rf"^cpu .*^{gpu.device}0 [^\n]*software", listed, re.MULTILINE | re.DOTALL), listed
    by_default = gpu.run(bin_dir, "ops", "perf", "--shrink", "256", "--shard", "1/1000", CUDA_VISIBLE_DEVICES="")
    assert by_default.stdout.startswith("cpu: "), by_default.stdout + by_default.stderr


@pytest.mark.parametrize(
    ("runtime", "device", "message"),
    [
        ("lavapipe", "opencl", "no OpenCL driver is installed"),
        ("pocl", "vulkan", "no Vulkan driver is installed"),
        ("lavapipe", "sycl", "it needs Intel's Level Zero or OpenCL"),
    ],
)
def test_a_missing_driver_is_named(runtime, device, message, bin_dir):
    gpu = Gpu(runtime, device)
    gpu.need(bin_dir)
    done = gpu.run(bin_dir, *SMALL_JOB, *gpu.flags(), ONEAPI_DEVICE_SELECTOR="opencl:*")
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.parametrize(
    ("name", "function", "result", "message"),
    [
        ("pocl", "clWaitForEvents", -5, r"opencl0 was lost while waiting for its work \(CL_OUT_OF_RESOURCES\)"),
        ("pocl", "clEnqueueFillBuffer", -4, r"opencl0 has too little memory for \d+ more bytes \(CL_MEM_OBJECT"),
        ("pocl", "clBuildProgram", -11, r"the driver of opencl0 could not build kernel plain_\w+;"),
        ("lavapipe", "vkQueueSubmit", -4, r"vulkan0 was lost while submitting work \(VK_ERROR_DEVICE_LOST\)"),
        ("lavapipe", "vkAllocateMemory", -2, r"vulkan0 has too little memory for \d+ more bytes \(VK_ERROR_OUT_OF"),
        ("lavapipe", "vkCreateComputePipelines", -3, r"the driver of vulkan0 could not build kernel plain_\w+;"),
        ("sycl16", "urEventWait", 20, r"sycl0 was lost while .*UR_RESULT_ERROR_DEVICE_LOST"),
        ("sycl16", "urUSMDeviceAlloc", 39, r"sycl0 has too little memory for \d+ more bytes"),
        ("sycl16", "clBuildProgram", -11, r"the driver of sycl0 could not build kernel"),
    ],
)
def test_a_failure_of_the_driver_is_named(name, function, result, message, bin_dir, tmp_path):
    gpu = GPUS[name]
    gpu.need(bin_dir)
    done = gpu.run(bin_dir, *SMALL_JOB, "-v", *gpu.flags(), LD_PRELOAD=fault_library(tmp_path, function, result))
    assert done.returncode == 1
    assert re.search(message, done.stdout + done.stderr), done.stdout + done.stderr


def test_a_width_that_the_device_lacks_is_refused(bin_dir):
    gpu = Gpu("lavapipe", "vulkan", 64)
    gpu.need(bin_dir)
    done = gpu.run(bin_dir, *SMALL_JOB, *gpu.flags())
    assert done.returncode == 1
    assert "vulkan0 has no sub-groups of 64" in done.stderr


def test_sycl_notices_a_request_for_a_width_that_was_ignored(bin_dir):
    """As AMD's compiler may, Intel's runtime ignores it when told not to optimize."""
    gpu = Gpu("intel", "sycl", 32)
    gpu.need(bin_dir)
    done = gpu.run(bin_dir, *SMALL_JOB, *gpu.flags(), SYCL_PROGRAM_COMPILE_OPTIONS="-cl-opt-disable")
    assert done.returncode == 1
    assert "sycl0 runs sub-groups of 1 where 32 were asked for" in done.stdout
