"""A worker for turns.py. Its figures are the ns of a small eager operation and of a training step.

Arguments are as for gpu.cu. With the cudaMallocAsync backend the operation is `add`, which allocates its result.
"""

import ctypes
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any


def subscribe(path: str) -> None:
    cupti, subscriber = ctypes.CDLL(path), ctypes.c_void_p()
    does_nothing = ctypes.CDLL(None).pthread_self
    statuses = [cupti.cuptiSubscribe(ctypes.byref(subscriber), does_nothing, None)]
    statuses += [cupti.cuptiEnableDomain(1, subscriber, domain) for domain in (1, 2)]
    if any(statuses):
        sys.exit(f"CUPTI refused: {statuses}")


def training_step(torch: Any) -> Callable[[], int]:
    """Of a small transformer, in mixed precision."""
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True, device="cuda")
    encoder = torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)
    model = torch.nn.Sequential(torch.nn.Embedding(8192, 512), encoder, torch.nn.Linear(512, 8192)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(8192, (32, 256), device="cuda")

    def step() -> int:
        start = time.perf_counter_ns()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        return time.perf_counter_ns() - start

    return lambda: min(step(), step())  # the first finds the caches cold


def small_operation(torch: Any, name: str) -> Callable[[], float]:
    operation = getattr(torch.ones(16, device="cuda"), name)

    def measure() -> float:
        """The median of five rounds, after two that warm the caches."""
        rounds = []
        for _round in range(7):
            start = time.perf_counter_ns()
            for _call in range(12):
                operation(1)
            rounds.append((time.perf_counter_ns() - start) / 12)
        torch.cuda.synchronize()
        return statistics.median(rounds[2:])

    return measure


def main() -> None:
    name, _, backend = sys.argv[1].partition(", ")
    if backend:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"backend:{backend}"
    torch = importlib.import_module("torch")
    assert torch.cuda.get_allocator_backend() == (backend or "native")
    if sys.argv[2:]:
        subscribe(sys.argv[2])
    measure = training_step(torch) if name == "training step" else small_operation(torch, name)
    measure()
    print(os.getpid(), flush=True)
    for _ in sys.stdin:
        print(measure(), flush=True)


if __name__ == "__main__":
    main()
