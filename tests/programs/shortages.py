"""Runs out of GPU memory in the way that its argument names. With "fixed" after it, the program itself is mended."""

import os
import subprocess
import sys

GIB = 1 << 30
FIXED = len(sys.argv) > 2


def take(size):
    import torch

    return torch.empty(int(size), dtype=torch.uint8, device="cuda")


def free():
    import torch

    return torch.cuda.mem_get_info()[0]


def holder(code):
    child = subprocess.Popen(
        [sys.executable, "-c", f"{code}; print(flush=True); open(0).read()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    child.stdout.readline()
    return child


def growth():
    import torch

    model, total = torch.nn.Conv2d(16, 16, 3, padding=1).cuda(), 0
    for _ in range(free() // (64 << 20)):
        images = torch.rand(16, 16, 256, 256, device="cuda")
        loss = model(images).tanh().mean()
        total += loss.item() if FIXED else loss


def one_line():
    """With expandable segments, whose pieces hide the tensors."""
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    import torch

    model, losses = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.GELU()).cuda(), []
    for _ in range(free() // (32 << 20)):
        loss = model(torch.randn(4096, 2048, device="cuda")).square().mean()
        losses.append(loss.item() if FIXED else loss)


def deep(layers=96):
    import torch

    model = torch.nn.Sequential(*[torch.nn.Tanh() for _ in range(8 if FIXED else layers + 8)])
    model(torch.rand(free() // layers // 4, device="cuda", requires_grad=True))


def unrolled():
    deep(1024)


def optimizer():
    import torch

    layers = free() * 3 // 10 // (4 * 8192 * 8192)
    model = torch.nn.Sequential(*[torch.nn.Linear(8192, 8192, device="cuda") for _ in range(layers)])
    steps = (torch.optim.SGD if FIXED else torch.optim.AdamW)(model.parameters())
    model(torch.randn(8, 8192, device="cuda")).sum().backward()
    steps.step()


def stranger():
    """Fits by itself. The test starts another process meanwhile, and then sends a line."""
    kept = take(total() / 10)
    print(flush=True)
    sys.stdin.readline()
    return kept, take(total() / 3)


def fragments():
    size = free() // 11
    blocks = [take(size) for _ in range(10)]
    blocks.clear()
    blocks += [take(size * 0.55) for _ in range(10)]
    take(size * 3)


def fraction():
    import torch

    torch.cuda.set_per_process_memory_fraction(0.5 if FIXED else 0.1)
    take(free() * 0.2)


def jax_first():
    import jax.numpy as jnp

    jnp.zeros(4).block_until_ready()
    take(total() / 3)


def total():
    import torch

    return torch.cuda.mem_get_info()[1]


def jax_beside():
    with holder("import jax.numpy as jnp; jnp.zeros(4).block_until_ready()"):
        take(total() / 3)


def workers():
    count = 0 if FIXED else 6
    room = free()
    children = [holder("import torch; torch.zeros(1, device='cuda')") for _ in range(count)]
    kept = [take((room - GIB) / 4) for _ in range(4)]
    return children, kept


globals()[sys.argv[1]]()
