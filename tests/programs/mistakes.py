"""Makes the one mistake that its argument names in PyTorch, or with "fixed" after it, does the same without it.

The line that a report should point to ends in a comment that names the mistake.
"""

import ctypes
import multiprocessing
import os
import subprocess
import sys

import torch

FIXED = len(sys.argv) > 2


def memory():
    torch.empty(1024 if FIXED else 1 << 40, dtype=torch.uint8, device="cuda")  # memory


def handle():
    matrix = torch.ones(8, 8, device="cuda")
    runtime = ctypes.CDLL("libcudart.so.13")
    for size in [] if FIXED else (1 << 30, 1 << 25, 1 << 21):
        while torch.cuda.mem_get_info()[0] > size + (4 << 20):
            assert runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size)) == 0
    matrix @ matrix  # handle


def server():
    """Another process holds most of the GPU, and this one gives up as inference servers do."""
    share = 0 if FIXED else 0.6
    hold = f"import torch; x = torch.empty(int({share} * torch.cuda.mem_get_info()[0]), dtype=torch.uint8, device=0)"
    untraced = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", f"{hold}; print(flush=True); open(0).read()"], env=untraced, **pipes
    ) as other:
        other.stdout.readline()
        free, total = torch.cuda.mem_get_info()  # server
    if free < 0.5 * total:
        sys.exit("free memory is less than desired")


def ordinal():
    torch.cuda.set_device(0 if FIXED else 77)  # ordinal


def use_gpu():
    torch.ones(1, device="cuda")


def fork():
    ctypes.CDLL("libcuda.so.1").cuInit(0)  # fork
    worker = multiprocessing.get_context("spawn" if FIXED else "fork").Process(target=use_gpu)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)


def index():
    table = torch.nn.Embedding(10, 4).cuda()
    rows = table(torch.tensor([1 if FIXED else 99], device="cuda"))  # blocking
    rows.cpu()  # index


if __name__ == "__main__":
    globals()[sys.argv[1]]()
