"""A missing, stub or too-old driver, with NVIDIA's real drivers and runtimes."""

import pytest
from harness import DRIVER, OLD_DRIVER, PROGRAMS, RUNTIMES, STUB, compile_c, words_of

COUNTS_DEVICES = """
#include <stdio.h>
int cudaGetDeviceCount(int *);
int main(void) { int n, result = cudaGetDeviceCount(&n); printf("%d\\n", result); return result != 0; }
"""


def counter(box, runtime):
    if runtime == "static":
        return PROGRAMS / "sum"
    return compile_c(box.path / "count", COUNTS_DEVICES, RUNTIMES[runtime], f"-Wl,-rpath,{RUNTIMES[runtime].parent}")


@pytest.mark.parametrize("runtime", [*RUNTIMES, "static"])
def test_driver_not_found(box, runtime):
    program = counter(box, runtime)
    report = box.trace(program).report
    assert report.ids == ["driver-not-found", "no-gpu-on-machine"]
    assert "too old" not in words_of(report.cause)
    assert box.trace(program, env={"LD_LIBRARY_PATH": DRIVER}).report.ids == ["no-gpu-on-machine"]


def test_driver_off_the_search_path(box):
    directory = box.install(DRIVER / "libcuda.so.1", "nvidia/lib64")
    cause = box.trace(PROGRAMS / "sum").report.cause
    assert (cause["id"], cause["fixes"][0]["env"]) == ("library-off-search-path", {"LD_LIBRARY_PATH": directory})


@pytest.mark.parametrize("runtime", [11, 12, 13, "static"])
def test_stub_driver(box, runtime):
    program = counter(box, runtime)
    stubs = box.install(STUB, "cuda/lib64/stubs", "libcuda.so.1")
    real = box.install(DRIVER / "libcuda.so.1", "nvidia/lib64")
    report = box.trace(program, env={"LD_LIBRARY_PATH": f"{stubs}/:/other"}).report
    assert report.cause["id"] == "stub-driver"
    assert "it was found through LD_LIBRARY_PATH" in report.cause["evidence"]
    fix = report.cause["fixes"][0]["env"]
    assert fix == {"LD_LIBRARY_PATH": f"/other:{real}"}
    assert box.trace(program, env=fix).report.first_failure["api"] == "cuInit"


def test_stub_without_a_real_driver_names_both(box):
    stubs = box.install(STUB, "cuda/lib64/stubs", "libcuda.so.1")
    report = box.trace(PROGRAMS / "sum", env={"LD_LIBRARY_PATH": stubs}).report
    assert report.ids == ["stub-driver", "driver-not-found", "no-gpu-on-machine"]
    assert report.cause["fixes"][0]["text"].startswith("install the driver")
    assert report.cause["fixes"][0]["env"] == {"LD_LIBRARY_PATH": None}


def test_stub_in_the_run_path(box):
    stubs = box.install(STUB, "cuda/lib64/stubs", "libcuda.so.1")
    source = "int cuInit(unsigned); int main(void) { return cuInit(0); }"
    program = compile_c(box.path / "linked", source, STUB, f"-Wl,--disable-new-dtags,-rpath,{stubs}")
    report = box.trace(program).report
    assert (report.cause["id"], report.first_failure["code"]) == ("stub-driver", 34)
    assert f"relink {program} without {stubs}" in report.cause["fixes"][0]["text"]


@pytest.mark.parametrize("runtime", [13, "static", "stripped"])
def test_driver_older_than_runtime(box, runtime):
    program = box.path / "stripped" if runtime == "stripped" else counter(box, runtime)
    if runtime == "stripped":
        box.execute(["strip", "-o", program, PROGRAMS / "sum"])
    report = box.trace(program, env={"LD_LIBRARY_PATH": OLD_DRIVER}).report
    assert (report.cause["id"], report.cause["confidence"]) == ("driver-older-than-runtime", "certain")
    for words in ("CUDA 13.2", "driver 575.57.08 (CUDA 12.9)", "580 or later"):
        assert words in words_of(report.cause)


def test_newer_driver_that_lost_the_search_is_the_fix(box):
    box.install(DRIVER / "libcuda.so.1", "nvidia/lib64")
    fix = box.trace(PROGRAMS / "sum", env={"LD_LIBRARY_PATH": OLD_DRIVER}).report.cause["fixes"][0]
    assert box.trace(PROGRAMS / "sum", env=fix["env"]).report.ids == ["no-gpu-on-machine"]


@pytest.mark.parametrize(("runtime", "driver"), [(12, OLD_DRIVER), (13, DRIVER)])
def test_runtime_of_the_drivers_own_major_is_not_too_new(box, runtime, driver):
    assert box.trace(counter(box, runtime), env={"LD_LIBRARY_PATH": driver}).report.ids == ["no-gpu-on-machine"]
