"""Makes a kernel fault in the way that its argument names.

The line that launches the kernel at fault, or captures it, ends in a comment with that name.
"""

import sys

import torch


def embedding():
    table = torch.nn.Embedding(10, 64).cuda()
    indices = torch.tensor([1, 99], device="cuda")
    matrix = torch.ones(8192, 8192, device="cuda")
    (matrix @ matrix).add_(table(indices[:1]).sum()).cpu()
    for _ in range(20):
        matrix = matrix @ matrix
    rows = table(indices)  # embedding
    for _ in range(50):
        matrix.add_(1)
    rows.cpu()


def twice():
    table = torch.nn.Embedding(10, 64).cuda()
    good, bad = torch.tensor([1], device="cuda"), torch.tensor([99], device="cuda")
    table(good).cpu()
    torch.cuda._sleep(100_000_000)
    table(good)  # twice, innocent
    table(bad)  # twice
    torch.cuda.synchronize()


def triton():
    from triton_kernel import poke

    values = torch.ones(256, device="cuda")
    values.add_(1)
    poke[(4,)](values, 1 << 40)  # triton
    values.mul_(2).cpu()


def graph():
    table = torch.nn.Embedding(10, 64).cuda()
    indices = torch.tensor([1], device="cuda")
    table(indices + 1).relu().sum().item()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        shifted = indices + 1
        rows = table(shifted)  # graph
        total = rows.relu().sum()
    captured.replay()
    total.item()
    indices.fill_(99)
    captured.replay()
    total.item()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
