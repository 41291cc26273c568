"""The ledger on a real GPU."""

import json

import pytest
from gpu.bad_pointers import BAD_POINTERS, check_bad_pointer
from harness import HAS_GPU, PROGRAMS, record_fixture, skip_without_module, under_run

pytestmark = [pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU"), pytest.mark.alone]


@pytest.mark.parametrize("name", BAD_POINTERS)
def test_bad_pointer(name, tmp_path):
    traced = under_run(tmp_path / "first", PROGRAMS / "pointers", name)
    record_fixture(traced, f"pointer-{name}")
    if name == "kernel-past-end" and not traced.records("gpu_health")[0].get("read_log"):
        pytest.skip("only the kernel's log has the address")
    check_bad_pointer(name, traced.report)
    assert under_run(tmp_path / "fixed", PROGRAMS / "pointers", name, "fixed").report.verdict == "healthy"


HOLDS = """import torch
kept = [torch.empty(size << 20, device="cuda") for size in range(1, 20)]
del kept[::2]
torch.cuda.empty_cache()
print([torch.cuda.memory_allocated(), torch.cuda.memory_reserved()])
torch.empty(1 << 40, device="cuda")
"""


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_the_ledger_agrees_with_pytorch(allocator, tmp_path):
    skip_without_module("torch")
    traced = under_run(tmp_path, "python3", "-c", HOLDS, env={"PYTORCH_CUDA_ALLOC_CONF": allocator})
    allocated, reserved = json.loads(traced.result.stdout)
    record = [record for record in traced.records("memory") if record["at"] == "exception" and "device" in record][-1]
    held = sum(library["bytes"] for library in record["libraries"] if "libc10_cuda" in library.get("module", ""))
    assert held == pytest.approx(allocated if "Async" in allocator else reserved, rel=0.02)
