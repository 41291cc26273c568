"""Replays the traces that tests/gpu recorded on a real GPU, and tests/frameworks with real frameworks."""

import pytest
from frameworks.breakages import BREAKAGES
from gpu.bad_pointers import BAD_POINTERS, check_bad_pointer
from gpu.jobs import JOBS
from gpu.scenarios import ATTACHED, SCENARIOS
from gpu.shortages import SHORTAGES, STRANGER
from gpu.xids import XIDS, check_xid
from harness import FIXTURES, analyze


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_recorded_scenario(scenario):
    scenario.check(analyze(FIXTURES / scenario.name))


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_recorded_job(job):
    job.check(analyze(FIXTURES / job.name))


@pytest.mark.parametrize("shortage", [*SHORTAGES, STRANGER], ids=lambda shortage: shortage.name)
def test_recorded_shortage(shortage):
    shortage.check(analyze(FIXTURES / f"shortage-{shortage.name}"))


@pytest.mark.parametrize("breakage", BREAKAGES, ids=lambda breakage: breakage.name)
def test_recorded_breakage(breakage):
    breakage.check(analyze(FIXTURES / breakage.name))


@pytest.mark.parametrize("name", BAD_POINTERS)
def test_recorded_bad_pointer(name):
    check_bad_pointer(name, analyze(FIXTURES / f"pointer-{name}"))


@pytest.mark.parametrize("name", XIDS)
def test_recorded_xid(name):
    check_xid(name, analyze(FIXTURES / f"nvml-{name}"))


def test_recorded_request_beyond_the_gpu():
    assert "more than the whole GPU has" in analyze(FIXTURES / "nvml-memory").cause["fixes"][0]["text"]


@pytest.mark.parametrize("name", ATTACHED)
def test_recorded_attach(name):
    ATTACHED[name][2](analyze(FIXTURES / name))


def test_pytorch_libraries_have_the_versions_of_their_wheels():
    libraries = analyze(FIXTURES / "healthy-pytorch").libraries
    versions = {name: libraries[name]["version"] for name in ("libcudart.so.13", "libcublas.so.13", "libcudnn.so.9")}
    assert versions == {"libcudart.so.13": "13.0.96", "libcublas.so.13": "13.1.0.3", "libcudnn.so.9": "9.19.0.56"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("aarch64-old-driver", "driver-older-than-runtime"), ("aarch64-other-major", "soname-version-mismatch")],
)
def test_recorded_on_emulated_aarch64(name, cause):
    """In the first, the runtime's question for a table that driver 550 lacks fails too, and is not the cause."""
    assert analyze(FIXTURES / name).ids[0] == cause
