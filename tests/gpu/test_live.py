"""Provokes each fault on a real GPU, checks the diagnosis, applies the fix and sees the program work.

With RECORD=DIR in the environment, the traces are kept in DIR/NAME. That is how tests/fixtures is made.
"""

import dataclasses
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from gpu.scenarios import SCENARIOS
from harness import HAS_GPU, PROGRAMS, SHIM, Traced, execute

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")


@pytest.fixture
def workplace():
    """Unlike tmp_path, other users can reach it."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        yield Path(directory)


def run(scenario, directory):
    directory.mkdir()
    directory.chmod(0o777)
    env = {name: os.environ.get(name) for name in ("PATH", "LD_LIBRARY_PATH", "HOME")} | {"PROGRAMS": PROGRAMS}
    traced = ["env", f"LD_PRELOAD={SHIM}", f"CUDATRACE_DIR={directory}", "CUDATRACE_RUN_ID=scenario", *scenario.command]
    command = [*scenario.wrapper, *traced]
    if scenario.setup:
        command = ["unshare", "--mount", "sh", "-ec", f'{scenario.setup}; exec "$@"', "sh", *command]
    return Traced(execute(command, env | scenario.env, cwd=directory), directory)


def skip_if_lacking(scenario):
    if isinstance(scenario.command[0], Path) and not scenario.command[0].exists():
        pytest.skip(f"{scenario.command[0].name} could not be built here")
    if (
        scenario.module
        and execute(
            ["python3", "-c", f"import importlib.util as u; assert u.find_spec('{scenario.module}')"]
        ).returncode
    ):
        pytest.skip(f"python3 has no {scenario.module}")
    if scenario.setup and os.geteuid() != 0:
        pytest.skip("a private mount namespace needs root")


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_scenario(scenario, workplace):
    skip_if_lacking(scenario)
    traced = run(scenario, workplace / "first")
    if "RECORD" in os.environ:
        kept = Path(os.environ["RECORD"], scenario.name)
        shutil.rmtree(kept, ignore_errors=True)
        kept.mkdir(parents=True)
        for file in traced.files:
            shutil.copyfile(file, kept / file.name)
    assert traced.files, traced.result.stderr
    assert scenario.prints in traced.result.stdout, traced.result.stderr
    report = traced.report
    scenario.check(report)
    if scenario.cause is None:
        assert traced.result.returncode == 0, traced.result.stderr
        return

    changes = scenario.fixed or {"env": scenario.env | report.cause["fixes"][0]["env"]}
    cured = run(dataclasses.replace(scenario, **changes), workplace / "fixed")
    assert cured.result.returncode == 0, cured.result.stderr
    assert cured.report.verdict == "healthy"
