"""Runs out of a real GPU's memory in each way, and applies the fix. These need the GPU to themselves."""

import os

import pytest
from gpu.shortages import SHORTAGES
from harness import HAS_GPU, SOURCES, Traced, cudatrace, record_fixture, skip_without_module

pytestmark = [pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU"), pytest.mark.alone]


def run(directory, *arguments, env=None):
    command = ["python3", SOURCES / "shortages.py", *arguments]
    return Traced(cudatrace("run", "-o", directory, "--", *command, env=dict(os.environ) | (env or {})), directory)


@pytest.mark.parametrize("shortage", SHORTAGES, ids=lambda shortage: shortage.name)
def test_shortage(shortage, tmp_path):
    skip_without_module("torch")
    skip_without_module(shortage.module)
    traced = run(tmp_path / "first", shortage.name)
    record_fixture(traced, f"shortage-{shortage.name}")
    shortage.check(traced.report)
    fixed = run(tmp_path / "fixed", shortage.name, "fixed", env=traced.report.cause["fixes"][0]["env"])
    assert (fixed.result.returncode, fixed.report.verdict) == (0, "healthy"), fixed.result.stderr


MEASURED = """import pynvml, torch
pynvml.nvmlInit()
used = lambda: pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0), pynvml.nvmlMemory_v2).used
square = torch.ones(512, 512, device="cuda")
(square @ square).sum().item()
before = used()
kept = [torch.empty(torch.cuda.mem_get_info()[1] // share, dtype=torch.uint8, device="cuda") for share in range(9, 19)]
torch.cuda.synchronize()
print(before, used(), flush=True)
torch.empty(torch.cuda.mem_get_info()[1] // 3, dtype=torch.uint8, device="cuda")
"""


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_the_report_agrees_with_nvml(allocator, tmp_path):
    skip_without_module("torch")
    skip_without_module("pynvml")
    env = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": allocator}
    traced = Traced(cudatrace("run", "-o", tmp_path, "--", "python3", "-c", MEASURED, env=env), tmp_path)
    record_fixture(traced, f"measured-{allocator.partition(':')[2]}")
    before, used = map(int, traced.result.stdout.split())
    parts = traced.report.json["processes"][0]["memory"]["shortage"]["parts"]
    print(before, used, parts)
    assert sum(part["bytes"] for part in parts) == pytest.approx(used, rel=0.02)
    assert sum(part["bytes"] for part in parts if part["kind"] == "library") == pytest.approx(used - before, rel=0.02)
