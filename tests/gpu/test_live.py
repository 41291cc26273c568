"""Provokes each fault on a real GPU, checks the diagnosis, applies the fix and sees the program work.

With RECORD=DIR in the environment, the traces are kept in DIR/NAME. That is how tests/fixtures is made.
"""

import dataclasses
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from gpu.kernel_faults import FAULTS
from gpu.scenarios import ATTACHED, EXACT, RIGHT_SUM, SCENARIOS, Scenario
from harness import HAS_GPU, PROGRAMS, SHIM, Traced, cudatrace, execute, record_fixture, skip_without_module

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")


@pytest.fixture
def workplace():
    """Unlike tmp_path, other users can reach it."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        yield Path(directory)


def run(scenario, directory, shim=SHIM):
    directory.mkdir()
    directory.chmod(0o777)
    env = {name: os.environ.get(name) for name in ("PATH", "LD_LIBRARY_PATH", "HOME")} | {"PROGRAMS": PROGRAMS}
    traced = ["env", f"LD_PRELOAD={shim}", f"CUDATRACE_DIR={directory}", "CUDATRACE_RUN_ID=scenario", *scenario.command]
    command = [*scenario.wrapper, *traced]
    if scenario.setup:
        command = ["unshare", "--mount", "sh", "-ec", f'{scenario.setup}; exec "$@"', "sh", *command]
    return Traced(execute(command, env | scenario.env, cwd=directory), directory)


def errors_in(result):
    return set(re.findall(r"CUDA error: .*|Assertion .* failed", result.stderr))


def skip_if_lacking(scenario):
    if isinstance(scenario.command[0], Path) and not scenario.command[0].exists():
        pytest.skip(f"{scenario.command[0].name} could not be built here")
    skip_without_module(scenario.module)
    if scenario.setup and os.geteuid() != 0:
        pytest.skip("a private mount namespace needs root")


ONE_FAULT_AT_A_TIME = pytest.mark.xdist_group("faults")
FILL_THE_GPU = {"torch-handle", "torch-server", "healthy-torch-allocator-retry"}


def scheduled(scenario):
    faults = scenario.cause == "kernel-fault"
    dumps = faults and EXACT.items() <= scenario.env.items()
    marks = [pytest.mark.alone] if dumps or scenario.name in FILL_THE_GPU else [ONE_FAULT_AT_A_TIME] if faults else []
    return pytest.param(scenario, marks=marks, id=scenario.name)


@pytest.mark.parametrize("scenario", [scheduled(scenario) for scenario in SCENARIOS + FAULTS])
def test_scenario(scenario, workplace):
    skip_if_lacking(scenario)
    traced = run(scenario, workplace / "first")
    record_fixture(traced, scenario.name)
    assert traced.files, traced.result.stderr
    assert scenario.prints in traced.result.stdout, traced.result.stderr
    report = traced.report
    scenario.check(report)
    if scenario.cause is None:
        plain = run(scenario, workplace / "plain", shim="").result
        assert (traced.result.returncode, traced.result.stdout) == (0, plain.stdout), traced.result.stderr
        return

    if scenario.unchanged:
        plain = run(scenario, workplace / "plain", shim="").result
        assert (traced.result.returncode, traced.result.stdout) == (plain.returncode, plain.stdout)
        assert errors_in(traced.result) == errors_in(plain)
        assert not list(traced.directory.glob("core-*"))
    if not scenario.provable:
        return

    changes = scenario.fixed or {"env": scenario.env | report.cause["fixes"][0]["env"]}
    cured = run(dataclasses.replace(scenario, **changes), workplace / "fixed")
    assert cured.result.returncode == 0, cured.result.stderr
    assert cured.report.verdict == "healthy"


@ONE_FAULT_AT_A_TIME
@pytest.mark.parametrize(("command", "says"), [(["sum"], RIGHT_SUM), (["misuse", "fault"], "Invalid __global__ write")])
def test_compute_sanitizer_still_works(command, says, workplace):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    traced = run(
        Scenario("sanitizer", ["compute-sanitizer", PROGRAMS / command[0], *command[1:]]), workplace / "traced"
    )
    assert says in traced.result.stdout
    assert any(gpu["used"] for process in traced.report.json["processes"] for gpu in process["gpus"])


def test_try_fix(workplace):
    result = cudatrace(
        "run", "--try-fix", PROGRAMS / "sum", env=os.environ | {"CUDA_VISIBLE_DEVICES": "1,0"}, cwd=workplace
    )
    assert (result.returncode, result.stdout) == (0, f"{RIGHT_SUM}\n")
    assert result.stderr.endswith("cudatrace: the fix works: visible-devices-mask is gone\n")


def test_check():
    working, masked = cudatrace("check"), cudatrace("check", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (working.returncode, masked.returncode) == (0, 1), working.stdout
    assert "ran kernels on GPU 0" in working.stdout
    assert masked.stdout.startswith("error[visible-devices-mask]")


@pytest.mark.alone
def test_cores_are_kept_when_asked_for(workplace):
    result = cudatrace("run", "--keep-cores", PROGRAMS / "streams", cwd=workplace)
    [core] = workplace.glob("core-*")
    assert result.returncode == 7 and f"for cuda-gdb: {core}" in result.stderr


@pytest.mark.alone
@pytest.mark.parametrize("microseconds", [0, 5_000, 30_000, 100_000, 200_000])
def test_exit_during_a_dump_keeps_its_status(microseconds, workplace):
    result = cudatrace("run", "--kernel-faults", PROGRAMS / "misuse", "unnoticed", microseconds, cwd=workplace)
    assert result.returncode == 3, result.stderr
    assert not list(workplace.glob("core-*"))


OWN_SETTINGS = """
from ctypes import *
cu, context, flags = CDLL("libcuda.so.1"), c_void_p(), c_int(-1)
cu.cuInit(0); cu.cuDevicePrimaryCtxRetain(byref(context), 0); cu.cuCtxSetCurrent(context)
cu.cuCoredumpSetAttribute(5, b"own", byref(c_size_t(4)))
for get in (cu.cuCoredumpGetAttribute, cu.cuCoredumpGetAttributeGlobal):
    print(get(7, byref(flags), byref(c_size_t(4))), flags.value)
"""


def test_programs_own_core_dump_settings_win(workplace):
    command = ["python3", "-c", OWN_SETTINGS]
    assert cudatrace("run", "--kernel-faults", *command, cwd=workplace).stdout == execute(command).stdout != ""


@pytest.mark.job
@pytest.mark.parametrize("name", ATTACHED)
def test_attach(name, workplace):
    command, is_traced, check = ATTACHED[name]
    skip_if_lacking(Scenario(name, command, module="torch"))
    env = os.environ | ({"LD_PRELOAD": str(SHIM), "CUDATRACE_DIR": str(workplace / "own")} if is_traced else {})
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("waiting")
        traced = Traced(cudatrace("attach", "--wait=1", "-o", workplace / "seen", process.pid), workplace / "seen")
        assert process.poll() is None
        process.terminate()
    record_fixture(traced, name)
    check(traced.report)
