import pytest
from check_includes import problems


@pytest.fixture
def check(tmp_path):
    def run(source, included):
        (tmp_path / source).parent.mkdir(parents=True)
        (tmp_path / source).write_text(f"#pragma once\n#include {included}\n")
        return list(problems(tmp_path))

    return run


@pytest.mark.parametrize(
    ("source", "included"),
    [
        ("cli/run.cpp", '"engine/runner.h"'),
        ("hub/cache.cpp", '"base/error.h"'),
        ("base/error.h", "<fmt/format.h>"),
        ("device/registry.cpp", '"backends/cpu/cpu.h"'),
        ("backends/cuda/kernels/norm.cu", '"backends/reference/ops.h"'),
    ],
)
def test_allowed(check, source, included):
    assert check(source, included) == []


@pytest.mark.parametrize(
    ("source", "included"),
    [
        ("base/error.h", '"wayra/type.h"'),
        ("base/error.h", "<quant/type.h>"),
        ("base/error.h", '"../quant/type.h"'),
        ("hub/cache.cpp", '"text/chat_template.h"'),
        ("device/device.cpp", '"backends/cpu/cpu.h"'),
        ("engine/runner.cpp", '"backends/reference/ops.h"'),
        ("backends/cuda/norm.cuh", '"backends/cpu/cpu.h"'),
        ("backends/cpu/cpu.cpp", '"models/model.h"'),
    ],
)
def test_refused(check, source, included):
    [problem] = check(source, included)
    assert f"{source}:2: {included[1:-1]}" in problem


def test_a_new_folder_needs_a_place(check):
    [problem] = check("extras/thing.cpp", "<vector>")
    assert "extras is not a layer" in problem
