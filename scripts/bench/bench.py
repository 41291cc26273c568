"""Measure what the shim costs, beside the untraced program. docs/performance.md describes the method."""

import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "build/programs"
SHIM = ROOT / "build/libcudatrace.so"
HAS_GPU = Path("/proc/driver/nvidia/version").exists()
FIRST_KERNEL = "import torch; torch.ones(1, device='cuda').item(); print(open('/proc/self/smaps').read())"

Command = Sequence[str | Path]


def environment(traces: Path | None) -> dict[str, str]:
    settings = dict(os.environ)
    if not HAS_GPU:
        settings["LD_LIBRARY_PATH"] = str(ROOT / ".deps/driver-575/cuda-compat")
    if traces:
        settings |= {"LD_PRELOAD": str(SHIM), "CUDATRACE_DIR": str(traces), "CUDATRACE_QUIET": "1"}
    return settings


def output(command: Command, traces: Path | None = None) -> str:
    return subprocess.check_output(command, env=environment(traces), text=True)


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.split()]


def spread(values: Sequence[float], unit: str) -> str:
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{middle:+.2f} {unit} (quartiles {low:+.2f} to {high:+.2f}, {len(values)} pairs)"


def show(what: str, plain: Sequence[float], other: Sequence[float], unit: str, relative: bool = False) -> None:
    added = [100 * (b / a - 1) if relative else b - a for a, b in zip(plain, other, strict=True)]
    print(
        f"{what:<46} {statistics.median(plain):>9.2f} {unit:<3} {spread(added, '%' if relative else unit)}", flush=True
    )


def without_gpu(traces: Path) -> None:
    for threads in ("1", "16"):
        runs = [numbers(output([PROGRAMS / "bench-calls", threads], traces)) for _ in range(5)]
        show(f"a successful call, {threads} thread(s)", [run[0] for run in runs], [run[1] for run in runs], "ns")
    times = numbers(output([PROGRAMS / "bench-startup", f"LD_PRELOAD={SHIM}"]))
    show("start of a process without CUDA", times[::2], times[1::2], "ms")
    one, many = (
        [[numbers(output([PROGRAMS / "bench-calls", threads], where))[2] for _ in range(5)] for where in (None, traces)]
        for threads in ("17", "217")
    )
    show("resident, with the driver and 17 threads", one[0], one[1], "KiB")
    plain, traced = (
        [(b - a) / 200 for a, b in zip(few, more, strict=True)] for few, more in zip(one, many, strict=True)
    )
    show("resident, for each further thread", plain, traced, "KiB")


def pin(pid: int, processor: int) -> None:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        if thread.name == str(pid) or (thread / "comm").read_text().startswith("pt_autograd"):
            os.sched_setaffinity(int(thread.name), {processor})


def take_turns(workers: dict[str, tuple[Command, Path | None]], turns: int) -> dict[str, list[float]]:
    """Starts the workers together and lets them measure in turn. Returns each one's median of each figure."""
    started = {
        name: subprocess.Popen(
            command, env=environment(traces), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        for name, (command, traces) in workers.items()
    }
    samples: dict[str, list[list[float]]] = {name: [] for name in started}
    processor = max(os.sched_getaffinity(0))
    for turn in range(turns):
        for name, worker in list(started.items())[:: 1 if turn % 2 else -1]:
            assert worker.stdin and worker.stdout
            if turn == 1:  # processors differ too
                pin(worker.pid, processor)
            print(file=worker.stdin, flush=True)
            while (line := worker.stdout.readline()).startswith("====="):
                pass
            samples[name].append(numbers(line))
    for worker in started.values():
        worker.communicate()
    return {
        name: [statistics.median(column) for column in zip(*rows[2:], strict=True)] for name, rows in samples.items()
    }


def find_cupti() -> str | None:
    places = [Path(entry, "nvidia") for entry in sys.path] + [Path("/usr/local/cuda/extras")]
    return next((str(path) for place in places for path in place.glob("*/lib*/libcupti.so.13")), None)


def compare_tools(command: Command, figures: Sequence[tuple[str, bool]], traces: Path, pairs: int) -> None:
    """Processes differ from each other by more than the shim costs, so each pair is a fresh pair of processes."""
    tools: dict[str, tuple[Command, Path | None]] = {
        "cudatrace": (command, traces),
        "untraced again": (command, None),
        "--kernel-faults": (["env", "CUDATRACE_KERNEL_FAULTS=1", *command], traces),
        "CUDA_LAUNCH_BLOCKING": (["env", "CUDA_LAUNCH_BLOCKING=1", *command], None),
    }
    heavy: dict[str, tuple[Command, Path | None]] = {}
    if cupti := find_cupti():
        heavy["CUPTI callbacks"] = ([*command, cupti], None)
    if shutil.which("compute-sanitizer"):
        heavy["compute-sanitizer"] = (["compute-sanitizer", *command], None)
    for group, count, turns in ((tools, pairs, 20), (heavy, 2, 3)):
        runs = [take_turns({"untraced": (command, None)} | group, turns) for _ in range(count)]
        for index, (figure, relative) in enumerate(figures):
            for tool in group:
                plain, other = ([run[name][index] for run in runs] for name in ("untraced", tool))
                show(f"{figure}: {tool}", plain, other, "ns", relative)


def first_kernel(traces: Path, pairs: int) -> None:
    seconds: list[list[float]] = [[], []]
    resident: list[list[float]] = [[], []]
    for turn in range(-1, 2 * pairs):
        traced = (turn + 1) // 2 % 2
        start = time.perf_counter()
        maps = output([sys.executable, "-c", FIRST_KERNEL], traces / str(turn) if traced else None)
        if turn >= 0:
            seconds[traced].append(time.perf_counter() - start)
            resident[traced].append(
                sum(float(line.split()[1]) for line in maps.splitlines() if line.startswith("Rss:"))
            )
    show("import PyTorch and run a kernel", seconds[0], seconds[1], "s", relative=True)
    show("resident, with PyTorch", resident[0], resident[1], "KiB")


def analysis(directory: Path) -> None:
    times = []
    for _ in range(20):
        start = time.perf_counter()
        output([ROOT / "build/cudatrace", "analyze", directory])
        times.append(1000 * (time.perf_counter() - start))
    size = sum(file.stat().st_size for file in directory.iterdir())
    print(f"trace of a PyTorch training step: {size / 1024:.1f} KiB, analysed in {statistics.median(times):.1f} ms")


def main() -> None:
    pairs = int(os.environ.get("PAIRS", "12"))
    print(f"{'':<46} {'untraced':>9}     added")
    with tempfile.TemporaryDirectory() as scratch:
        traces, training = Path(scratch), ROOT / "tests/fixtures/healthy-pytorch"
        without_gpu(traces)
        if HAS_GPU:
            figures = [("cudaGetDevice", False), ("empty launch", True), ("the same, in one process", False)]
            compare_tools([PROGRAMS / "bench-gpu"], figures, traces, 2 * pairs)
        if HAS_GPU and importlib.util.find_spec("torch"):
            compare_tools(
                [sys.executable, ROOT / "scripts/bench/torch_worker.py"],
                [("PyTorch add_", True), ("training step", True)],
                traces,
                pairs,
            )
            first_kernel(traces, pairs)
            training = traces / "training"
            output([sys.executable, ROOT / "tests/programs/train.py"], training)
        else:
            print("The rest needs a GPU, and PyTorch in python3. The trace below is the recorded one.")
        analysis(training)


if __name__ == "__main__":
    main()
