"""One rank of a torchrun job, which goes wrong in the way that its argument names."""

import os
import sys
import time

import torch
import torch.distributed as distributed

RANK = int(os.environ.get("RANK", "0"))


def healthy():
    distributed.init_process_group("gloo")
    total = torch.ones(1, device="cuda").cpu()
    distributed.all_reduce(total)


def broken():
    """Rank 2 runs out of memory, and the others then lose it."""
    healthy()
    torch.empty(1 << 40 if RANK == 2 else 1, dtype=torch.uint8, device="cuda")  # broken
    distributed.barrier()


def duplicate():
    distributed.init_process_group("nccl")
    distributed.all_reduce(torch.ones(1, device="cuda:0"))  # duplicate


def stuck():
    """Rank 0 waits for a kernel that runs for half a minute."""
    healthy()
    if RANK == 0:
        torch.cuda._sleep(50_000_000_000)
        print("waiting", os.getpid(), flush=True)
        torch.cuda.synchronize()
    time.sleep(30)


def idle():
    torch.ones(1, device="cuda")
    print("waiting", flush=True)
    time.sleep(30)


def loader():
    """Its batches pass through /dev/shm."""
    data = torch.utils.data.TensorDataset(torch.ones(8, 1 << 20))
    for (batch,) in torch.utils.data.DataLoader(data, batch_size=4, num_workers=1, timeout=20):
        batch.cuda().sum().item()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
