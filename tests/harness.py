"""What the scenarios share: where the parts are, how to build small programs, and how to read a result."""

import json
import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import system
from aarch64.emulator import Emulator

# Under `make test-aarch64`, programs are built here and run on an emulated machine, and this one reads their traces.
ARCH = os.environ.get("TEST_ARCH") or platform.machine()
EMULATOR = Emulator() if platform.machine() != ARCH else None
ROOT = Path(__file__).resolve().parent.parent
OWN_DEPS, OWN_CLI = ROOT / ".deps", ROOT / "build/cudatrace"
DEPS, BUILD = (ROOT / name / (ARCH if EMULATOR else "") for name in (".deps", "build"))
SHIM = BUILD / "libcudatrace.so"
CLI = BUILD / "cudatrace"
PROGRAMS = BUILD / "programs"
LOADER = Path("/lib/ld-linux-aarch64.so.1" if ARCH == "aarch64" else "/lib64/ld-linux-x86-64.so.2")
SOURCES = ROOT / "tests/programs"
TRAPS = SOURCES / "traps"
FIXTURES = ROOT / "tests/fixtures"


def says(command, words):
    return bool(shutil.which(command[0])) and words in subprocess.run(command, capture_output=True, text=True).stdout


# The system's own where they are recent enough, and otherwise the pinned ones.
IS_RECENT = "import sys, ctypes; print(sys.version_info >= (3, 10))"
HAS_PYTHON = not EMULATOR and says(["/usr/bin/python3", "-c", IS_RECENT], "True")
PYTHON = "/usr/bin/python3" if HAS_PYTHON else str(DEPS / "python/bin/python3")
TOOLS = {
    "bwrap": shutil.which("bwrap") if says(["bwrap", "--help"], "--size") else DEPS / "bubblewrap/bin/bwrap",
    "zstd": shutil.which("zstd") or OWN_DEPS / "unzstd/bin/zstd",
}

FRAMEWORK = [PYTHON, SOURCES / "framework.py"]
LOADED = "all libraries loaded\n"

# NVIDIA's real libraries.
DRIVER = DEPS / ("driver-550" if EMULATOR else "driver-590/cuda-compat")
OLD_DRIVER = DEPS / ("driver-535" if EMULATOR else "driver-575/cuda-compat")
STUB = DEPS / f"driver-stub/targets/{ARCH}-linux/lib/stubs/libcuda.so"
CUDA_10 = DEPS / "cuda-10.0/lib"
RUNTIMES = {
    10: CUDA_10 / "libcudart.so.10.0",
    11: DEPS / "cuda-11.8/nvidia/cuda_runtime/lib/libcudart.so.11.0",
    12: DEPS / "cuda-12.9/nvidia/cuda_runtime/lib/libcudart.so.12",
    13: DEPS / "cuda-13.2/nvidia/cu13/lib/libcudart.so.13",
}
NCCL = DEPS / "nccl/nvidia/nccl"  # include/nccl.h and lib/libnccl.so.2

WHEELS = DEPS / "cusparse-12.6"
OLD_JIT_LINK = DEPS / "cuda-12.1/nvidia/nvjitlink/lib/libnvJitLink.so.12"

HAS_GPU = not EMULATOR and Path("/proc/driver/nvidia/version").exists()


def skip_without(*words):
    """Skips the test if a word names a program, a flag or a library of scripts/system.py that this machine lacks."""
    for word in words:
        if word in system.NEEDS and not system.has(word):
            pytest.skip(f"this machine lacks {word}")
        if word in (PROGRAMS / "sum-asan", PROGRAMS / "sum-static-asan") and not word.exists():
            pytest.skip(f"{word.name} needs g++ and its AddressSanitizer")


def skip_without_module(module):
    find = f"import importlib.util as u; assert u.find_spec('{module}')"
    if module and execute(["python3", "-c", find]).returncode:
        pytest.skip(f"python3 has no {module}")


def execute(command, env=None, **options):
    skip_without(*command)
    is_emulated = EMULATOR and command[0] in ("bwrap", CLI)
    command = command if is_emulated else [TOOLS.get(command[0], command[0]), *command[1:]]
    options = {"capture_output": True, "text": True, "errors": "replace", "timeout": 300, **options}
    env = None if env is None else {name: str(value) for name, value in env.items() if value is not None}
    run = EMULATOR.run if is_emulated else subprocess.run
    return run([str(word) for word in command], env=env, check=False, **options)


def cudatrace(*arguments, **options):
    return execute([OWN_CLI, *arguments], **options)


# Every program signs its return addresses. gcc 14 refuses some of what the snippets leave out.
CROSS_FLAGS = ["-mbranch-protection=standard", "-fpermissive", "-Wl,--allow-shlib-undefined"]
CROSS_FLAGS += [f"--sysroot={DEPS}/sysroot-2.39/{ARCH}-conda-linux-gnu/sysroot"]
CROSS_FLAGS += [f"-idirafter{DEPS}/kernel-headers/{ARCH}-conda-linux-gnu/sysroot/usr/include"]


def compile_c(output, source, *flags, compiler="gcc"):
    """Builds a file of tests/programs, or a snippet. A name with .so in it becomes a library."""
    output.parent.mkdir(parents=True, exist_ok=True)
    shared = ["-shared", "-fPIC", f"-Wl,-soname,{output.name}"] if ".so" in output.name else []
    from_file = isinstance(source, Path)
    inputs = [source] if from_file else ["-xc++" if compiler == "g++" else "-xc", "-", "-xnone"]
    cross = [OWN_DEPS / f"gcc-{ARCH}/bin/{ARCH}-conda-linux-gnu-{compiler}", *CROSS_FLAGS]
    command = [
        *(cross if EMULATOR else [compiler]),
        "-D_GNU_SOURCE",
        "-o",
        output,
        *shared,
        *inputs,
        "-Wl,--no-as-needed",
        *flags,
        "-ldl",
        "-pthread",
    ]
    built = execute(command, {"PATH": os.environ["PATH"]}, input=None if from_file else source)
    assert built.returncode == 0, built.stderr
    return output


@dataclass
class Report:
    """The JSON that `cudatrace analyze` prints, and its exit status."""

    status: int
    json: dict

    @property
    def verdict(self):
        return self.json["verdict"]

    @property
    def findings(self):
        return self.json["findings"]

    @property
    def ids(self):
        """Of the errors and warnings, in order."""
        return [finding["id"] for finding in self.findings if finding["severity"] != "note"]

    @property
    def notes(self):
        return [finding["id"] for finding in self.findings if finding["severity"] == "note"]

    @property
    def cause(self):
        assert (self.verdict, self.status) == ("failed", 1), self.findings
        assert self.findings[0]["severity"] == "error"
        return self.findings[0]

    @property
    def first_failure(self):
        return next((process["first_failure"] for process in self.json["processes"] if process["first_failure"]), None)

    @property
    def libraries(self):
        return {library["soname"]: library for process in self.json["processes"] for library in process["libraries"]}


def install_wheel(site, name, version, library, folder):
    """Lays a real library out as pip does."""
    path = site / folder / library.name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(library.read_bytes())
    (site / f"{name}-{version}.dist-info").mkdir()
    (site / f"{name}-{version}.dist-info/RECORD").write_text(f"{folder}/{library.name},sha256=x,1\n")
    return path


def traps_of(name):
    """The cases of a program in tests/programs/traps."""
    return re.findall(r"TRAP\((\w+)\)", (TRAPS / f"{name}.c").read_text())


def analyze(*paths):
    result = cudatrace("analyze", "--format", "json", *paths)
    assert result.returncode in (0, 1, 3), result.stderr
    return Report(result.returncode, json.loads(result.stdout))


def words_of(finding):
    """Everything that a finding says."""
    fixes = [line for fix in finding["fixes"] for line in (fix["text"], fix["command"]) if line]
    return "\n".join([finding["summary"], finding["location"] or "", *finding["evidence"], *fixes])


def read_records(path):
    unpacked = execute(["zstd", "-dc", path])
    assert unpacked.returncode == 0, unpacked.stderr
    return [json.loads(line) for line in unpacked.stdout.split("\n") if line]


def write_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@dataclass
class Traced:
    """A finished command, and the directory of its traces."""

    result: subprocess.CompletedProcess
    directory: Path

    @property
    def files(self):
        return sorted(self.directory.glob("cudatrace-*.jsonl.zst"))

    @property
    def report(self):
        return analyze(self.directory)

    def records(self, kind=None):
        return [record for file in self.files for record in read_records(file) if kind in (None, record["type"])]


def under_run(directory, *command, env=None):
    """Outside the sandbox, for a real GPU."""
    return Traced(cudatrace("run", "-o", directory, "--", *command, env=dict(os.environ) | (env or {})), directory)


def record_fixture(traced, name):
    if "RECORD" not in os.environ:
        return
    kept = Path(os.environ["RECORD"], name)
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(parents=True)
    for file in traced.files:
        shutil.copyfile(file, kept / file.name)


def is_edited(record, layer):
    """Of the libraries, only one is: by default the driver."""
    return record["type"] != "library" or record.get("soname") == layer.get("soname", "libcuda.so.1")


def edited(directory, *layers, name=None):
    """Copies the fixture that the first layer names, with each layer's fields put into the records of their type."""
    for file in (FIXTURES / layers[0]["base"]).iterdir():
        records = read_records(file)
        for layer in layers:
            records = [
                record | layer.get(record["type"], {}) if is_edited(record, layer) else record for record in records
            ]
        write_records(directory / (name or file.stem), records + layers[0].get("more", []))
    return analyze(directory)
