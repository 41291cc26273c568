"""Times a small eager operation in PyTorch: for each line of input, prints its ns. Arguments are as for gpu.cu."""

import ctypes
import importlib
import sys
import time


def subscribe(path: str) -> None:
    cupti, subscriber = ctypes.CDLL(path), ctypes.c_void_p()
    does_nothing = ctypes.CDLL(None).pthread_self
    statuses = [cupti.cuptiSubscribe(ctypes.byref(subscriber), does_nothing, None)]
    statuses += [cupti.cuptiEnableDomain(1, subscriber, domain) for domain in (1, 2)]
    if any(statuses):
        sys.exit(f"CUPTI refused: {statuses}")


def main() -> None:
    torch = importlib.import_module("torch")
    if sys.argv[1:]:
        subscribe(sys.argv[1])
    values = torch.ones(16, device="cuda")
    for _ in sys.stdin:
        rounds = []
        for _round in range(5):
            torch.cuda.synchronize()
            start = time.perf_counter_ns()
            for _call in range(200):
                values.add_(1)
            rounds.append((time.perf_counter_ns() - start) / 200)
        print(min(rounds), flush=True)


if __name__ == "__main__":
    main()
