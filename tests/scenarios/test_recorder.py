"""What the recorder sees and writes, with NVIDIA's real libraries."""

import os
import re
import signal
import stat

import pytest
from harness import DRIVER, OLD_DRIVER, PROGRAMS, PYTHON, ROOT, RUNTIMES, SOURCES, compile_c, execute

LIBCUDA = DRIVER / "libcuda.so.1"
CALLS_INIT = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"


@pytest.fixture(autouse=True)
def real_driver(box):
    box.env["LD_LIBRARY_PATH"] = DRIVER


def failures(traced):
    return [(record["api"], record["code"]) for record in traced.records("failure")]


@pytest.mark.parametrize("as_library", [False, True], ids=["program", "library"])
@pytest.mark.parametrize(
    ("route", "flags"),
    [
        ("LINKED", [LIBCUDA, "-Wl,-z,lazy"]),
        ("LINKED", [LIBCUDA, "-Wl,-z,now,-z,relro", "-fno-plt"]),
        ("POINTER", [LIBCUDA]),
        ("CONSTRUCTOR", [LIBCUDA, "-Wl,-z,now"]),
        *[(route, []) for route in ("DLSYM", "DEEPBIND", "DEFAULT_SCOPE", "PROC_ADDRESS", "PROC_ADDRESS_TWICE")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_route_to_the_driver_is_seen(box, route, flags, as_library):
    built = compile_c(
        box.path / ("reach.so" if as_library else "reach"), SOURCES / "reach.c", f"-DROUTE={route}", *flags
    )
    command = [PYTHON, "-c", f"import ctypes; print(ctypes.CDLL('{built}').reach())"] if as_library else [built]
    traced = box.trace(*command)
    assert traced.result.stdout == "100\n"
    assert failures(traced) == [("cuInit", 100)]
    assert traced.report.first_failure["stack"][0]["function"] == ("construct" if route == "CONSTRUCTOR" else "reach")


def test_program_at_a_fixed_address(box):
    program = compile_c(box.path / "fixed", SOURCES / "reach.c", "-DROUTE=POINTER", "-fno-pie", "-no-pie", LIBCUDA)
    assert box.trace(program).report.first_failure["stack"][0]["function"] == "reach"


@pytest.mark.parametrize(
    "library", [LIBCUDA, OLD_DRIVER / "libcuda.so.1", *RUNTIMES.values()], ids=lambda path: path.resolve().name
)
def test_every_entry_point_is_in_the_tables(box, library):
    [provider] = box.trace(PYTHON, "-c", f"import ctypes; ctypes.CDLL('{library}')").records("provider")
    assert provider["untraced"] == 0
    assert provider["traced"] > 200


def test_four_runtimes_in_one_process_keep_their_own_codes(box):
    script = f"""
import ctypes
for path in {list(map(str, RUNTIMES.values()))}:
    print(ctypes.CDLL(path).cudaGetDeviceCount(ctypes.byref(ctypes.c_int())))
"""
    traced = box.trace(PYTHON, "-c", script)
    assert traced.result.stdout.split() == ["38", "100", "100", "100"]
    seen = [record for record in traced.records("failure") if record["domain"] == "runtime"]
    assert [(record["library"], record["code"], record["name"]) for record in seen] == [
        (str(path), 38 if major == 10 else 100, "cudaErrorNoDevice") for major, path in RUNTIMES.items()
    ]
    assert traced.report.first_failure["api"] == "cuInit"
    assert "cudaGetDeviceCount returned 38 (cudaErrorNoDevice) because cuInit" in traced.report.cause["location"]


def test_arguments_in_registers_and_on_the_stack_are_decoded(box):
    source = """
typedef struct { unsigned x, y, z; } dim3;
int cudaLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *), cuModuleLoad(void *, const char *);
int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void *, void *);
int main(void) {
    void *module;
    cuLaunchKernel((void *)0x10, 1, 2, 3, 4, 5, 6, 7, (void *)0x80, 0, 0);
    cuModuleLoad(&module, "caf\\xc3\\xa9 \\"\\xff\\n");
    cudaLaunchKernel((void *)0x10, (dim3){1, 2, 3}, (dim3){4, 5, 6}, 0, 1UL << 33, (void *)0x80);
}"""
    program = compile_c(box.path / "arguments", source, LIBCUDA, RUNTIMES[12], f"-Wl,-rpath,{RUNTIMES[12].parent}")
    records = {record["api"]: record for record in box.trace(program).records("failure")}
    assert list(records["cuLaunchKernel"]["arguments"].values()) == ["0x10", 1, 2, 3, 4, 5, 6, 7, "0x80", "0x0", "0x0"]
    assert records["cuModuleLoad"]["arguments"]["fname"] == 'café "\ufffd\n'
    assert records["cuModuleLoad"]["calls"] == [{"api": "cuLaunchKernel", "code": 3}]
    launch = records["cudaLaunchKernel"]["arguments"]
    assert [launch[name] for name in ("gridDim", "blockDim", "sharedMem", "stream")] == [
        [1, 2, 3],
        [4, 5, 6],
        1 << 33,
        "0x80",
    ]


def test_failure_carries_the_drivers_log_and_system_calls(box):
    [failure] = box.trace(PYTHON, "-c", CALLS_INIT).records("failure")
    assert any("CUDA_ERROR_NO_DEVICE" in line for line in failure["log"])
    if os.geteuid() != 0:
        pytest.skip("the driver opens its device node only once it has made it, which needs root")
    assert any(call["call"] == "open" and call["path"] == "/dev/nvidiactl" for call in failure["syscalls"])


def test_repeats_are_counted_and_written_at_powers_of_two(box):
    source = "int cuInit(unsigned); int main(void) { for (int i = 0; i < 10; i++) cuInit(0); cuInit(0); }"
    traced = box.trace(compile_c(box.path / "repeats", source, LIBCUDA))
    assert failures(traced) == [("cuInit", 100)] * 2
    assert [(update["id"], update["count"]) for update in traced.records("update")] == [(1, 2), (1, 4), (1, 8), (1, 10)]


REPEATS = """
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
int cuMemAlloc_v2(void *, long);
static void *fail(void *times) { for (long i = 0; i < (long)times; i++) cuMemAlloc_v2(NULL, 1); return NULL; }
int main(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, fail, (void *)50000);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    fail((void *)5);
    fail((void *)(fork() ? 1L : 7L));
    wait(NULL);
}
"""


def test_repeats_are_counted_exactly_across_threads_and_afresh_after_a_fork(box):
    report = box.trace(compile_c(box.path / "repeats", REPEATS, LIBCUDA)).report
    assert sorted(process["first_failure"]["count"] for process in report.json["processes"]) == [7, 200_006]


INTERRUPTED_REPEATS = """
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>
int cuMemAlloc_v2(void *, long), cuMemFree_v2(long);
static ucontext_t back, fibre;
static volatile int ticks;
static void fail(void) { cuMemFree_v2(1); }
static void tick(int number) {
    void *stack = mmap(0, 1 << 18, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    getcontext(&fibre);
    fibre.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 1 << 18}, fibre.uc_link = &back;
    makecontext(&fibre, fail, 0), swapcontext(&back, &fibre), munmap(stack, 1 << 18);
    ticks++;
}
int main(void) {
    fail(), cuMemAlloc_v2(0, 1);
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
    while (ticks < 1500) cuMemAlloc_v2(0, 1);
}
"""


def test_a_repeat_survives_a_handler_that_fails_on_a_stack_and_unmaps_it(box):
    assert box.trace(compile_c(box.path / "repeats", INTERRUPTED_REPEATS, LIBCUDA)).result.returncode == 0


def test_repeats_through_a_runtime_are_counted_for_each_caller(box):
    """With the benchmark's FAKE runtime, since NVIDIA's stops asking a driver that did not start."""
    runtime = compile_c(box.path / "libcudart.so.13", ROOT / "scripts/bench/fake_runtime.c", LIBCUDA)
    source = """int cudaMalloc(void *, long);
    int main(void) { void *p; for (int i = 0; i < 100; i++) i % 10 ? cudaMalloc(&p, 1) : cudaMalloc(&p, 1) + 1; }"""
    traced = box.trace(compile_c(box.path / "repeats", source, runtime, LIBCUDA, f"-Wl,-rpath,{box.path}"))
    assert [api for api, _ in failures(traced)] == ["cuMemAlloc_v2", "cudaMalloc"] * 2
    assert {update["id"]: update["count"] for update in traced.records("update")} == {1: 10, 2: 10, 3: 90, 4: 90}


@pytest.mark.parametrize(
    ("ending", "record"),
    [
        ("exit(3)", {"how": "exit", "status": 3}),
        ("_exit(4)", {"how": "exit", "status": 4}),
        ("abort()", {"how": "signal", "signal": signal.SIGABRT}),
        ("*(volatile int *)8 = 0", {"how": "signal", "signal": signal.SIGSEGV, "address": "0x8"}),
        ('execlp("true", "true", NULL)', {"how": "exec", "program": "/usr/bin/true"}),
    ],
)
def test_ending_is_recorded(box, ending, record):
    source = (
        f"#include <stdlib.h>\n#include <unistd.h>\nint cuInit(unsigned); int main(void) {{ cuInit(0); {ending}; }}"
    )
    traced = box.trace(compile_c(box.path / "ends", source, LIBCUDA))
    [end] = traced.records("end")
    assert record.items() <= end.items()
    assert traced.report.first_failure["api"] == "cuInit"


def test_crash_inside_the_driver_is_reported_with_its_stack(box):
    source = "int cuDriverGetVersion(int *); int main(void) { return cuDriverGetVersion((int *)8); }"
    traced = box.trace(compile_c(box.path / "crashes", source, LIBCUDA))
    assert traced.report.cause["summary"] == "the program died of SIGSEGV inside cuDriverGetVersion"
    assert traced.report.cause["location"] == "main (crashes)"


def test_crash_in_a_constructor_is_recorded_but_not_laid_on_cuda(box):
    library = compile_c(
        box.path / "bad.so", "__attribute__((constructor)) void start(void) { *(volatile int *)8 = 0; }", LIBCUDA
    )
    traced = box.trace(PYTHON, "-c", f"import ctypes; ctypes.CDLL('{library}')")
    assert traced.records("crash_stack")[0]["stack"][0]["function"] == "start"
    assert (traced.report.verdict, traced.report.notes) == ("inconclusive", ["ended-without-cuda-cause"])


def test_secrets_stay_out(box):
    (box.path / "app.py").write_text(CALLS_INIT)
    arguments = ["--token=hunter2", "--key", "hunter2", "-phunter2", "hunter2", "hunter2.py"]
    env = {"HF_TOKEN": "hunter2", "CUDA_SECRET": "hunter2", "NCCL_KEY": "hunter2", "CUDA_VISIBLE_DEVICES": "0"}
    traced = box.trace(PYTHON, "app.py", *arguments, env=env)
    assert "hunter2" not in str(traced.records())
    [header] = traced.records("header")
    assert header["command"] == [PYTHON, "app.py", "--token=...", "--key", "...", "-p...", "...", "..."]
    assert header["environment"]["CUDA_VISIBLE_DEVICES"] == "0"
    [header] = box.trace(PYTHON, "app.py", *arguments, env={"CUDATRACE_ARGS": 1}).records("header")
    assert header["command"][2:] == arguments


def test_process_without_gpu_interest_writes_nothing(box):
    traced = box.trace(PYTHON, "-c", "import ctypes, ssl, os\ntry: ctypes.CDLL('libnothing.so')\nfinally: os.abort()")
    assert traced.result.returncode == 128 + signal.SIGABRT
    assert not traced.directory.exists()


def test_trace_is_private_named_and_announced(box):
    traced = box.trace(PROGRAMS / "sum", env={"CUDATRACE_QUIET": None, "CUDATRACE_DIR": None})
    [file] = box.path.glob("cudatrace-*")
    assert re.fullmatch(r"cudatrace-sum-.+-\d+\.jsonl\.zst", file.name)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert traced.result.stderr.splitlines()[0] == f"cudatrace: writing {file}"


def test_images_of_one_process_get_their_own_files_and_ids(box):
    again = f"{CALLS_INIT}; import os; os.execl('{PYTHON}', '{PYTHON}', '-c', {CALLS_INIT!r})"
    traced = box.trace(PYTHON, "-c", again)
    assert len(traced.files) == 2
    assert len({process["id"] for process in traced.report.json["processes"]}) == 2


def test_children_join_the_run_of_their_outermost_traced_ancestor(box):
    traced = box.trace("sh", "-c", f"{PROGRAMS}/sum; sh -c '{PROGRAMS}/sum; :'; :")
    assert len({header["run"] for header in traced.records("header")}) == 1
    assert len(traced.report.cause["processes"]) == 2


def test_forked_child_writes_its_own_trace(box):
    script = "import ctypes, os; driver = ctypes.CDLL('libcuda.so.1')\nif os.fork(): os.wait()\nelse: driver.cuInit(0)"
    traced = box.trace(PYTHON, "-c", script, env={"RANK": 3})
    parent, child = sorted(traced.records("header"), key=lambda header: header["start_ns"])
    assert (child["parent"], child["run"], child["forked"]) == (parent["process"], parent["run"], True)
    assert traced.report.cause["processes"] == [child["process"]]
    assert [process["rank"] for process in traced.report.json["processes"]] == [3, 3]


def test_demo():
    result = execute([ROOT / "scripts/demo"])
    assert result.returncode == 0
    assert "error[driver-older-than-runtime]" in result.stdout
