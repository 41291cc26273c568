"""The real NVML and, for root, the real kernel's log, around real faults of our own process."""

import os

import pytest
from gpu.xids import XIDS, check_xid
from harness import HAS_GPU, Traced, cudatrace, record_fixture, skip_without_module, under_run

pytestmark = [pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU"), pytest.mark.alone]

PROGRAM = """
import ctypes as C, sys, time
cuda, context, module, kernel = C.CDLL("libcuda.so.1"), C.c_void_p(), C.c_void_p(), C.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(C.byref(context), 0), cuda.cuCtxSetCurrent(context)
time.sleep(2)
if sys.argv[1] == "memory":
    sys.exit(cuda.cuMemAlloc_v2(C.byref(C.c_void_p()), C.c_size_t(1 << 42)))
ptx = b".version 6.0\\n.target sm_50\\n.address_size 64\\n.visible .entry k() {\\n"
ptx += b".reg .u64 %a; mov.u64 %a, 0x123456000; st.global.u32 [%a], 1; ret; }"
if sys.argv[1] == "assertion":
    import torch
    torch.ones(4, device="cuda")[torch.tensor([4], device="cuda")].item()
if sys.argv[1] == "stale-graph":
    import torch
    values, graph = torch.ones(1 << 26, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = values * 2
    del values
    torch.cuda.empty_cache()
    graph.replay()
    doubled.sum().item()
cuda.cuModuleLoadData(C.byref(module), ptx), cuda.cuModuleGetFunction(C.byref(kernel), module, b"k")
cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
sys.exit(cuda.cuCtxSynchronize() != 0)
"""


def run(directory, case):
    traced = under_run(directory, "python3", "-c", PROGRAM, case)
    record_fixture(traced, f"nvml-{case}")
    return traced


@pytest.mark.parametrize("name", XIDS)
def test_a_fault_of_the_program(name, tmp_path):
    skip_without_module(None if name == "address" else "torch")
    traced = run(tmp_path, name)
    check_xid(name, traced.report, traced.records("gpu_health")[0].get("read_log"))


def test_nvml_lists_the_process_that_ran_out_of_memory(tmp_path):
    record = run(tmp_path, "memory").records("gpu_processes")[0]
    if record.get("hidden"):
        pytest.skip("NVML lists no process in this PID namespace")
    assert [process["bytes"] > 0 for process in record["processes"] if process.get("own")] == [True]


def test_check_reads_each_gpus_state(tmp_path):
    gpus = Traced(cudatrace("check", "-o", tmp_path, env=os.environ), tmp_path).records("gpu_health")[0]["gpus"]
    assert gpus and all(gpu["uuid"].startswith("GPU-") and "compute_mode" in gpu for gpu in gpus)
