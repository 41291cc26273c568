"""Runs out of a real GPU's memory in each way, and applies the fix. These need the GPU to themselves."""

import subprocess

import pytest
from gpu.shortages import SHORTAGES, STRANGER
from harness import CLI, HAS_GPU, SOURCES, Traced, record_fixture, skip_without_module, under_run

pytestmark = [pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU"), pytest.mark.alone]


def run(directory, *arguments, env=None):
    return under_run(directory, "python3", SOURCES / "shortages.py", *arguments, env=env)


@pytest.mark.parametrize("shortage", SHORTAGES, ids=lambda shortage: shortage.name)
def test_shortage(shortage, tmp_path):
    skip_without_module("torch")
    skip_without_module(shortage.module)
    traced = run(tmp_path / "first", shortage.name)
    record_fixture(traced, f"shortage-{shortage.name}")
    shortage.check(traced.report)
    fixed = run(tmp_path / "fixed", shortage.name, "fixed", env=traced.report.cause["fixes"][0]["env"])
    assert (fixed.result.returncode, fixed.report.verdict) == (0, "healthy"), fixed.result.stderr


TAKES_MOST = """import torch
kept = torch.empty(torch.cuda.mem_get_info()[1] * 7 // 10, dtype=torch.uint8, device="cuda")
print(flush=True)
input()
"""


def test_a_stranger_that_came_later(tmp_path):
    skip_without_module("torch")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [CLI, "run", "-o", tmp_path, "--", "python3", SOURCES / "shortages.py", "stranger"]
    with subprocess.Popen(command, **pipes) as program:
        program.stdout.readline()
        with subprocess.Popen(["python3", "-c", TAKES_MOST], **pipes) as stranger:
            stranger.stdout.readline()
            program.communicate("\n")
            stranger.communicate("\n")
    traced = Traced(program, tmp_path)
    record_fixture(traced, "shortage-stranger")
    if traced.records("gpu_processes")[0].get("hidden"):
        pytest.skip("NVML lists no process in this PID namespace")
    STRANGER.check(traced.report)
    assert f"(pid {stranger.pid})" in traced.report.cause["summary"]


MEASURED = """import pynvml, torch
pynvml.nvmlInit()
used = lambda: pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0), pynvml.nvmlMemory_v2).used
square = torch.ones(512, 512, device="cuda")
(square @ square).sum().item()
before = used()
kept = [torch.empty(torch.cuda.mem_get_info()[1] // share, dtype=torch.uint8, device="cuda") for share in range(9, 19)]
torch.cuda.synchronize()
try:
    torch.empty(torch.cuda.mem_get_info()[1] // 3, dtype=torch.uint8, device="cuda")
finally:
    print(before, used(), flush=True)
"""


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_the_report_agrees_with_nvml(allocator, tmp_path):
    skip_without_module("torch")
    skip_without_module("pynvml")
    traced = under_run(tmp_path, "python3", "-c", MEASURED, env={"PYTORCH_CUDA_ALLOC_CONF": allocator})
    before, used = map(int, traced.result.stdout.split())
    parts = traced.report.json["processes"][0]["memory"]["shortage"]["parts"]
    assert sum(part["bytes"] for part in parts) == pytest.approx(used, rel=0.02)
    assert sum(part["bytes"] for part in parts if part["kind"] == "library") == pytest.approx(used - before, rel=0.02)
