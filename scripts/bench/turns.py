"""Compare processes that differ by less than the machine's speed varies.

A worker measures the figure that its first argument names once for each line of its input, for about a millisecond
where it can, and prints the result. Two workers take such turns on one processor, so that both meet the same
disturbances.
"""

import contextlib
import os
import statistics
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Figure:
    name: str
    turns: int
    pairs: int
    relative: bool = True


class Worker:
    def __init__(self, command: Command, environment: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def answer(self) -> str:
        assert self.process.stdout
        while (line := self.process.stdout.readline()).startswith("====="):  # compute-sanitizer's
            pass
        if not line:
            raise SystemExit(f"{self.process.args!r} ended with status {self.process.wait()}")
        return str(line)

    def settle(self, processor: int) -> None:
        """Waits for the PID, which it prints when it is ready, and pins the threads that launch."""
        pid = self.answer().strip()
        for thread in Path(f"/proc/{pid}/task").iterdir():
            if thread.name == pid or (thread / "comm").read_text().startswith("pt_autograd"):
                os.sched_setaffinity(int(thread.name), {processor})

    def measure(self) -> float:
        print(file=self.process.stdin, flush=True)
        return float(self.answer())


@contextlib.contextmanager
def started(recipes: Sequence[tuple[Command, Mapping[str, str]]]) -> Iterator[list[Worker]]:
    workers = [Worker(*recipe) for recipe in recipes]
    try:
        for worker in workers:
            worker.settle(max(os.sched_getaffinity(0)))
        yield workers
    finally:
        for worker in workers:
            assert worker.process.stdin
            worker.process.stdin.close()
        for worker in workers:
            worker.process.wait()


def compare(plain: Worker, other: Worker, figure: Figure) -> tuple[float, float]:
    """The plain worker's median, and the other's as that plus the median difference within a turn."""
    samples: dict[Worker, list[float]] = {plain: [], other: []}
    for turn in range(figure.turns + 1):
        for worker in (plain, other) if turn % 2 else (other, plain):
            samples[worker].append(worker.measure())
    turns = list(zip(samples[plain], samples[other], strict=True))[1:]
    base = statistics.median(a for a, _ in turns)
    if figure.relative:
        return base, base * statistics.median(b / a for a, b in turns)
    return base, base + statistics.median(b - a for a, b in turns)
