"""Measure what the shim costs, beside the untraced program. docs/performance.md describes the method.

Arguments, such as "training step" or "run", limit it to those figures and to those tools.
"""

import dataclasses
import importlib.util
import itertools
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from turns import Command, Figure, compare, started

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "build/programs"
SHIM, CLI = ROOT / "build/libcudatrace.so", ROOT / "build/cudatrace"
HAS_GPU = Path("/proc/driver/nvidia/version").exists()
FIRST_KERNEL = "import torch; torch.ones(1, device='cuda').item(); print(open('/proc/self/smaps').read())"
DEEP = "import ctypes, sys\ndef f(n): return f(n - 1) if n else ctypes.CDLL(sys.argv[1]).main()\nsys.exit(f(28))"
AT_ONCE = int(os.environ.get("AT_ONCE", "4"))  # processes on the GPU
PAIRS = int(os.environ.get("PAIRS", "8"))
NATIVE: Command = [PROGRAMS / "bench-gpu"]
SHARED_RUNTIME: Command = [PROGRAMS / "bench-gpu-shared"]
PYTORCH: Command = [sys.executable, ROOT / "scripts/bench/torch_worker.py"]
WORKERS = {
    Figure("cudaGetDevice", 16, PAIRS, relative=False): NATIVE,
    Figure("cudaEventQuery", 40, 3 * PAIRS, relative=False): NATIVE,
    Figure("cudaEventQuery, shared runtime", 40, 3 * PAIRS, relative=False): SHARED_RUNTIME,
    Figure("idle stream's wait", 40, 3 * PAIRS, relative=False): NATIVE,
    Figure("idle stream's wait, shared runtime", 40, 3 * PAIRS, relative=False): SHARED_RUNTIME,
    Figure("repeated failure, shared runtime", 16, PAIRS, relative=False): SHARED_RUNTIME,
    Figure("empty launch", 80, 8 * PAIRS): NATIVE,
    Figure("add_", 120, 4 * PAIRS): PYTORCH,
    Figure("add, cudaMallocAsync", 120, 4 * PAIRS): PYTORCH,
    Figure("training step", 16, 3 * PAIRS): PYTORCH,
    Figure("training step, cudaMallocAsync", 16, 3 * PAIRS): PYTORCH,
}
CLOSE = ("untraced again", "cudatrace", "run", "--kernel-faults")
HEAVY = ("CUDA_LAUNCH_BLOCKING", "CUPTI callbacks", "compute-sanitizer")

Tools = dict[str, tuple[Command, Path | None]]  # each one's command, and where its traces go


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
    """The median, its 95% confidence interval by order statistics, and the quartiles."""
    if len(values) == 1:
        return f"{values[0]:+.2f} {unit} (1 pair)"
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    ordered, outside = sorted(values), round((len(values) - 1.96 * math.sqrt(len(values))) / 2) - 1
    interval = f"95% {ordered[outside]:+.2f} to {ordered[-1 - outside]:+.2f}, " if outside >= 0 else ""
    return f"{middle:+.2f} {unit} ({interval}quartiles {low:+.2f} to {high:+.2f}, {len(values)} pairs)"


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


def from_c_and_python(traces: Path, program: Path, fake: dict[str, str], names: tuple[str, ...]) -> None:
    callers: dict[str, Command] = {"C": [program], "30 Python frames": [sys.executable, "-c", DEEP, f"{program}.so"]}
    for caller, command in callers.items():
        runs = [
            numbers(subprocess.check_output(command, env=environment(where) | fake, cwd=traces, text=True))
            for _ in range(5)
            for where in (None, traces)
        ]
        for column, what in enumerate(names):
            times = [run[column] for run in runs]
            show(f"{what}, from {caller}", times[::2], times[1::2], "ns")


def collectives(traces: Path) -> None:
    """On a FAKE NCCL that does nothing."""
    fake = {"LD_LIBRARY_PATH": str(PROGRAMS / "fake-nccl"), "FAKE_NCCL_IDLE": "1"}
    from_c_and_python(traces, PROGRAMS / "bench-collectives", fake, ("a collective", "one in a group"))


def allocations(traces: Path) -> None:
    """On a FAKE driver that only counts addresses up."""
    fake = {"LD_LIBRARY_PATH": str(PROGRAMS / "fake-memory")}
    from_c_and_python(traces, PROGRAMS / "bench-allocations", fake, ("a pooled allocation and its free", "of 64 MiB"))


def waits_and_failures(traces: Path) -> None:
    """The waits are a FAKE driver's. The failure is the real one's, which never starts, behind a FAKE runtime."""
    program, fakes = PROGRAMS / "bench-waits", PROGRAMS / "fake-waits"
    groups: dict[tuple[str, str], Command] = {
        ("cuEventQuery, repeated", "an idle stream's wait"): ["env", f"LD_LIBRARY_PATH={fakes}", program],
        ("a repeated failure", "the same, through a runtime"): [program, fakes / "libcudart.so.13"],
    }
    for names, command in groups.items():
        runs = [numbers(output(command, where)) for _ in range(5) for where in (None, traces)]
        for column, what in enumerate(names):
            times = [run[column] for run in runs]
            show(what, times[::2], times[1::2], "ns")


def find_cupti() -> str | None:
    places = [Path(entry, "nvidia") for entry in sys.path] + [Path("/usr/local/cuda/extras")]
    return next((str(path) for place in places for path in place.glob("*/lib*/libcupti.so.13")), None)


def compare_group(plain: Command, tools: Tools, figure: Figure) -> None:
    """Processes differ from each other by more than the shim costs, so each pair is a fresh pair."""
    everyone: Tools = {"untraced": (plain, None)} | tools
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in tools}
    at_once = max(AT_ONCE // len(everyone), 1)
    for done in range(0, figure.pairs, at_once):
        groups = range(min(at_once, figure.pairs - done))
        places = list(itertools.product(groups, everyone))
        random.shuffle(places)
        with started([(everyone[name][0], environment(everyone[name][1])) for _, name in places]) as running:
            workers = dict(zip(places, running, strict=True))
            for group, name in itertools.product(groups, tools):
                results[name].append(compare(workers[group, "untraced"], workers[group, name], figure))
    for name, rows in results.items():
        show(f"{figure.name}: {name}", [row[0] for row in rows], [row[1] for row in rows], "ns", figure.relative)


def compare_tools(worker: Command, figure: Figure, traces: Path, names: Sequence[str]) -> None:
    """The pairs go where a difference is hardest to see."""
    command = [*worker, figure.name]
    tools: Tools = {
        "untraced again": (command, None),
        "cudatrace": (command, traces),
        "run": ([CLI, "run", "-o", traces / "run", "--", *command], None),
        "--kernel-faults": (["env", "CUDATRACE_KERNEL_FAULTS=1", *command], traces),
        "CUDA_LAUNCH_BLOCKING": (["env", "CUDA_LAUNCH_BLOCKING=1", *command], None),
    }
    if cupti := find_cupti():
        tools["CUPTI callbacks"] = ([*command, cupti], None)
    if shutil.which("compute-sanitizer"):
        tools["compute-sanitizer"] = (["compute-sanitizer", *command], None)
    briefly = dataclasses.replace(figure, turns=min(figure.turns // 8, 8), pairs=2)
    for group, measured in ((CLOSE, figure), (HEAVY, briefly)):
        if chosen := {name: tools[name] for name in group if name in names and name in tools}:
            compare_group(command, chosen, measured)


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
        output([CLI, "analyze", directory])
        times.append(1000 * (time.perf_counter() - start))
    size = sum(file.stat().st_size for file in directory.iterdir())
    print(f"trace of a PyTorch training step: {size / 1024:.1f} KiB, analysed in {statistics.median(times):.1f} ms")


def main() -> None:
    has_pytorch = HAS_GPU and importlib.util.find_spec("torch")
    possible = [figure for figure, worker in WORKERS.items() if HAS_GPU and (has_pytorch or worker is not PYTORCH)]
    tools = [word for word in sys.argv[1:] if word in CLOSE + HEAVY]
    chosen = [word for word in sys.argv[1:] if word not in tools]
    if others := set(chosen) - {figure.name for figure in possible}:
        sys.exit(f"cannot measure {sorted(others)} here, only {[figure.name for figure in possible]}")
    print(f"{'':<46} {'untraced':>9}     added")
    with tempfile.TemporaryDirectory() as scratch:
        traces, training = Path(scratch), ROOT / "tests/fixtures/healthy-pytorch"
        for figure in possible:
            if not chosen or figure.name in chosen:
                compare_tools(WORKERS[figure], figure, traces, tools or CLOSE + HEAVY)
        if sys.argv[1:]:
            return
        without_gpu(traces)
        collectives(traces)
        allocations(traces)
        waits_and_failures(traces)
        if has_pytorch:
            first_kernel(traces, PAIRS)
            training = traces / "training"
            output([sys.executable, ROOT / "tests/programs/train.py"], training)
        else:
            print("The rest needs a GPU, and PyTorch in python3. The trace below is the recorded one.")
        analysis(training)


if __name__ == "__main__":
    main()
