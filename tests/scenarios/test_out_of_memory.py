"""Who holds the GPU's memory, and why it ran out. The programs run on a FAKE driver with a GPU of 16 GiB, under FAKE
frameworks that allocate as the real ones do. test_memory_messages.py has the real frameworks' words."""

import re

import pytest
from fake_memory import cause_of, run
from harness import analyze, cudatrace, read_records, words_of, write_records

GIB, MIB = 1 << 30, 1 << 20

LEAK = """torch = Torch(); kept = []
def forward(): return [torch.empty(32 * MIB) for _ in range(3)]
for step in range(1000):
    x = torch.empty(32 * MIB); time.sleep(0.008)
    kept.append(forward())
"""
FRAGMENTS = """torch = Torch()
for tensor in [torch.empty(GIB) for _ in range(14)]: torch.delete(tensor)
kept = [torch.empty(600 * MIB) for _ in range(14)]
torch.empty(4 * GIB)
"""
JAX_THEN_TORCH = "Jax().ones(MIB)\nTorch().empty(6 * GIB)\n"
NEIGHBOUR = """def neighbour(code):
    code = f"from gpu import *; from allocators import *; {code}; print(used(), flush=True); open(0).read()"
    child = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    return child, int(child.stdout.readline())
"""


def shortage_of(report):
    return next(process["memory"]["shortage"] for process in report.json["processes"] if process["cause"])


def assert_cured(box, script, cause, **env):
    again = run(box, script, **env | cause["fixes"][0]["env"])
    assert (again.result.returncode, again.report.verdict) == (0, "healthy"), again.result.stderr


def rewritten(traced, tmp_path, change=lambda record: record, more=()):
    records = [change(record) for record in read_records(traced.files[0])]
    return analyze(write_records(tmp_path / "cudatrace-edited.jsonl", [*filter(None, records), *more]))


def with_nvml(traced, tmp_path, *processes, **fields):
    """Adds what `cudatrace run` would have from NVML."""
    uuid = traced.records("init")[0]["gpus"][0]["uuid"]
    listed = {"type": "gpu_processes", "gpu": uuid, "total": 16 * GIB, "processes": processes}
    return rewritten(traced, tmp_path, more=[listed | {"used": sum(entry["bytes"] for entry in processes)} | fields])


def test_the_parts_add_up_to_the_drivers_figure(box):
    script = """torch = Torch(); Library("libnccl.so.2").virtual(GIB); Library("libcublas.so.13").malloc(128 * MIB)
weights = torch.empty(7 * GIB)
activations = torch.empty(4 * GIB)
torch.empty(3 * GIB)
"""
    traced = run(box, script, FAKE_OTHERS_MIB=1024)
    cause, shortage = cause_of(traced, "has run out"), shortage_of(traced.report)
    parts = {part["name"]: round(part["bytes"] / (16 * MIB)) * 16 for part in shortage["parts"]}
    assert parts == {
        "PyTorch's allocator": 11 * 1024,
        "NCCL": 1024,
        "cuBLAS": 128,
        "context and code": 512,
        "the remainder": 1024,
    }
    assert sum(part["bytes"] for part in shortage["parts"]) == shortage["total"] - shortage["free"]
    assert re.search(r"7.0 GiB .*train.py:4, .*\n.*4.0 GiB .*train.py:5, ", words_of(cause))
    assert "fragmentation is not the cause" in words_of(cause)
    [gpu] = traced.report.json["processes"][0]["memory"]["gpus"]
    assert gpu["bytes"] == gpu["history"][-1][1] == sum(library["bytes"] for library in gpu["libraries"])


@pytest.mark.parametrize(("size", "words"), [(20, "more than the whole GPU"), (12, "75% of the GPU")])
@pytest.mark.parametrize("settings", ["", "expandable_segments:True"])
def test_one_request(box, size, words, settings):
    traced = run(box, f"torch = Torch(); torch.empty(5 * GIB); torch.empty({size} * GIB)", PYTORCH_ALLOC_CONF=settings)
    assert words in words_of(cause_of(traced, "one request is too large"))
    assert abs(shortage_of(traced.report)["parts"][0]["bytes"] - 5 * GIB) < 32 * MIB


@pytest.mark.parametrize("settings", ["", "expandable_segments:True"])
def test_growth_in_a_loop(box, settings):
    cause = cause_of(run(box, LEAK, PYTORCH_ALLOC_CONF=settings), "grew steadily")
    assert (cause["confidence"], "loss.item()" in cause["fixes"][0]["text"]) == ("certain", True)


MODULES = """torch = Torch(); kept = []
def _call_impl(module): return module()
def take(): return torch.empty(32 * MIB), time.sleep(0.004)
class Net:
    def forward(): return take()
def net(): return take()
def loss(): return take()
"""


@pytest.mark.parametrize(
    ("script", "summary"),
    [
        ("while True: kept.append((_call_impl(net), _call_impl(loss)))", "grew steadily"),
        ("while True: kept.append((_call_impl(Net.forward), torch.empty(32 * MIB)))", "grew steadily"),
        ("def forward():\n    while True: _call_impl(net), _call_impl(loss)\nforward()", "has run out"),
    ],
    ids=["two modules", "a module and an operation", "inside a model"],
)
def test_a_loop_whose_body_is_one_line(box, script, summary):
    cause = cause_of(run(box, MODULES + script, PYTORCH_ALLOC_CONF="expandable_segments:True"), summary)
    assert cause["confidence"] == ("likely" if summary == "grew steadily" else "certain")


def test_growth_without_a_framework(box):
    cause = cause_of(run(box, "while True: app.malloc(128 * MIB); launch('step'); time.sleep(0.008)"), "grew steadily")
    assert (cause["confidence"], "train.py:3" in cause["evidence"][0]) == ("likely", True)


@pytest.mark.parametrize(("function", "summary"), [("forward", "has run out"), ("from_pretrained", "does not fit")])
def test_one_pass_or_one_load_is_no_leak(box, function, summary):
    script = f"""torch = Torch()
def {function}():
    for layer in range(1000):
        torch.empty(64 * MIB); time.sleep(0.008)
        torch.empty(64 * MIB)
{function}()
"""
    assert ("a smaller batch or" in words_of(cause_of(run(box, script), summary))) == (function == "forward")


def slower(value):
    if isinstance(value, dict):
        return {key: item * 1000 if key.endswith("us") else slower(item) for key, item in value.items()}
    return [slower(item) for item in value] if isinstance(value, list) else value


def in_slow_motion(record):
    return slower(record) if record["type"] == "memory" else record


def test_a_slow_first_step_does_not_hide_growth(box):
    cause_of(run(box, LEAK + "    if not step: time.sleep(0.7)\n"), "grew steadily")


def test_running_out_in_the_second_step_is_no_leak(box):
    script = """torch = Torch()
def take(count): return [(torch.empty(128 * MIB), time.sleep(0.004)) for _ in range(count)]
def forward(): return take(16)
def backward(): return take(24)
def step(): return take(50)
for turn in range(2):
    forward()
    backward()
    step()
"""
    cause_of(run(box, script), "has run out")


def test_a_slow_load_before_the_first_step_is_no_leak(box, tmp_path):
    script = """torch = Torch()
def load_weights(): return [(torch.empty(256 * MIB), time.sleep(0.004)) for _ in range(58)]
load_weights()
torch.empty(2 * GIB)
"""
    cause_of(rewritten(run(box, script), tmp_path, in_slow_motion), "has run out")


def test_growth_that_outlasts_a_step_needs_no_loop_of_the_users(box, tmp_path):
    traced = run(box, "torch = Torch()\ndef forward(): torch.empty(128 * MIB); time.sleep(0.008)\nwhile 1: forward()")
    cause_of(traced, "has run out")
    cause_of(rewritten(traced, tmp_path, in_slow_motion), "grew steadily")


@pytest.mark.parametrize(
    ("env", "fixed"),
    [
        ({}, {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}),
        (
            {"PYTORCH_ALLOC_CONF": "expandable_segments:False,roundup_power2_divisions:[32:2,>:1]"},
            {"PYTORCH_ALLOC_CONF": "roundup_power2_divisions:[32:2,>:1],expandable_segments:True"},
        ),
        (
            {"PYTORCH_ALLOC_CONF": "expandable_segments:True", "PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:2048"},
            {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:2048,expandable_segments:True"},
        ),
    ],
)
def test_fragmentation(box, env, fixed):
    cause = cause_of(run(box, FRAGMENTS, **env), "fragmented")
    assert cause["fixes"][0]["env"] == fixed
    assert_cured(box, FRAGMENTS, cause, **env)


def test_unused_memory_that_would_not_have_been_enough_is_no_fragmentation(box):
    assert "expandable" not in words_of(cause_of(run(box, FRAGMENTS.replace("4 * GIB", "7800 * MIB")), "has run out"))


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("torch = Torch(); torch.delete(torch.empty(15 * GIB)); Library('libnccl.so.2').malloc(GIB)", "empty_cache"),
        (
            "for block in [app.malloc_async(GIB) for _ in range(10)]: app.free_async(block)\napp.malloc(7 * GIB)",
            "TrimTo",
        ),
    ],
)
def test_one_librarys_cache_starves_another(box, script, words):
    assert words in cause_of(run(box, script), "has run out")["fixes"][0]["text"]


def test_what_the_largest_lines_leave_is_one_row(box):
    script = "torch = Torch()\n" + "torch.empty(2 * GIB)\n" * 8
    traced = run(box, script)
    assert "8.0 GiB  in smaller shares" in words_of(cause_of(traced, "has run out"))


def test_preallocation(box):
    cause = cause_of(
        run(box, JAX_THEN_TORCH), "JAX has preallocated most of the GPU's memory, and left too little for Py"
    )
    assert re.search(r"12.0 GiB .*JAX's pool(.|\n)*12.0 GiB .*train.py:3", words_of(cause))
    assert_cured(box, JAX_THEN_TORCH, cause)


def test_what_jax_really_uses_is_no_preallocation(box):
    script = JAX_THEN_TORCH.replace("MIB", "11 * GIB")
    cause_of(run(box, script, XLA_PYTHON_CLIENT_PREALLOCATE="false"), "has run out")


def test_a_pool_starves_its_own_frameworks_libraries(box):
    script = "Jax().ones(MIB)\nLibrary('libnccl.so.2').malloc(GIB)"
    assert_cured(box, script, cause_of(run(box, script, XLA_CLIENT_MEM_FRACTION=0.95), "JAX has preallocated"))


@pytest.mark.parametrize("env", [{}, {"XLA_CLIENT_MEM_FRACTION": ".5"}])
def test_jax_at_its_limit(box, env):
    script = "jax = Jax()\nfor _ in range(13): jax.ones(GIB)"
    cause = cause_of(run(box, script, **env), "JAX has reached its own", "framework-memory-limit")
    assert list(cause["fixes"][0]["env"]) == list(env or ["XLA_PYTHON_CLIENT_MEM_FRACTION"])
    assert_cured(box, script, cause, **env)


def test_jax_is_not_told_to_take_what_is_not_there(box):
    script = "jax = Jax()\nfor _ in range(20): jax.ones(GIB)"
    cause_of(run(box, script, FAKE_OTHERS_MIB=8192), "other processes hold")
    cause_of(run(box, script, XLA_PYTHON_CLIENT_MEM_FRACTION=0.95), "has run out")


def test_pytorch_at_its_fraction(box):
    script = "torch = Torch(0.25); torch.empty(3 * GIB); torch.empty(2 * GIB)"
    cause = cause_of(run(box, script), "PyTorch has reached its own", "framework-memory-limit")
    assert "set_per_process_memory_fraction" in cause["fixes"][0]["text"]
    cause_of(run(box, script, FAKE_OTHERS_MIB=11500), "other processes hold")


def test_a_leak_is_mended_before_the_limit_is_raised(box):
    script = LEAK.replace("Torch()", "Torch(0.5)")
    cause = cause_of(run(box, script), "PyTorch has reached its own", "framework-memory-limit")
    assert "keeps adding up" in words_of(cause)
    assert ["loss.item()" in fix["text"] for fix in cause["fixes"]] == [True, False, False]


def test_a_stranger_that_came_later(box, tmp_path):
    traced = run(box, "torch = Torch(has_nvml=False); torch.empty(GIB); set_others(12 * GIB); torch.empty(4 * GIB)")
    cause = cause_of(traced, "other processes hold most")
    assert (cause["confidence"], "came or grew later" in words_of(cause)) == ("likely", True)
    stranger = {"pid": 77, "name": "python serve.py", "bytes": 12 * GIB, "started_after": True}
    report = with_nvml(traced, tmp_path, {"pid": 5, "own": True, "bytes": 1536 * MIB}, stranger)
    cause = cause_of(report, "another process holds most of the GPU's memory: python serve.py (pid 77)")
    assert (cause["confidence"], "started after this one" in words_of(cause)) == ("certain", True)
    assert ("only if it is yours" in words_of(cause), "kill" in words_of(cause)) == (True, False)


def test_memory_that_nvml_counts_as_this_process_is_no_strangers(box, tmp_path):
    traced = run(box, "torch = Torch(has_nvml=False); torch.empty(GIB); set_others(12 * GIB); torch.empty(4 * GIB)")
    cause_of(with_nvml(traced, tmp_path, {"pid": 5, "own": True, "bytes": 13824 * MIB}), "has run out")


@pytest.mark.parametrize("same_user", [True, False])
def test_a_leftover_of_an_earlier_run(box, tmp_path, same_user):
    traced = run(box, "Torch().empty(7 * GIB)", FAKE_OTHERS_MIB=10240)
    old = {"pid": 77, "name": "python3 train.py", "bytes": 10 * GIB, "same_user": same_user, "orphan": True}
    assert ("left over" in words_of(cause_of(with_nvml(traced, tmp_path, old), "pid 77"))) == same_user


def test_jax_in_another_process_of_the_run(box):
    script = NEIGHBOUR + "child, held = neighbour('Jax().ones(MIB)'); set_others(held); Torch().empty(6 * GIB)"
    cause = cause_of(
        run(box, script, CUDATRACE_RUN_ID="one"), "JAX has preallocated most of the GPU's memory in another"
    )
    assert_cured(box, script, cause)


def test_a_process_of_the_run_that_has_ended_holds_nothing(box):
    script = NEIGHBOUR + "neighbour('Jax().ones(MIB)')[0].communicate(); set_others(9 * GIB); Torch().empty(7 * GIB)"
    assert "JAX" not in words_of(cause_of(run(box, script, CUDATRACE_RUN_ID="one"), "other processes hold most"))


@pytest.mark.parametrize(
    ("code", "summary"), [("pass", "each hold a context"), ("app.malloc(GIB)", "other processes of this run")]
)
def test_workers(box, code, summary):
    script = f"""workers = [neighbour("{code}") for _ in range(4)]
set_others(sum(held for _, held in workers)); torch = Torch()
for _ in range(4): torch.empty(1100 * MIB)
"""
    cause_of(
        run(box, NEIGHBOUR + script, CUDATRACE_RUN_ID="one", FAKE_GPU_MIB=10240 if code != "pass" else 6144), summary
    )


def test_processes_that_ran_out_alike_show_one_account(box):
    script = """for size in (13, 14):
    code = f"from allocators import *; torch = Torch(); torch.empty({size} * GIB); torch.empty(3 * GIB)"
    subprocess.run([sys.executable, "-c", code])
"""
    cause = cause_of(run(box, script, CUDATRACE_RUN_ID="one"), "has run out")
    assert (len(cause["processes"]), "the figures of python" in cause["evidence"][0]) == (2, True)
    assert re.findall(r"(\S+) GiB  this process", words_of(cause)) == ["13.0"]


def test_a_gpu_that_shares_the_hosts_memory(box):
    traced = run(box, "Torch().empty(7 * GIB)", FAKE_OTHERS_MIB=10240, FAKE_INTEGRATED=1)
    words = words_of(cause_of(traced, "shares with the host"))
    assert ("drop_caches" in words, "CUDA_VISIBLE_DEVICES" in words) == (True, False)


def test_a_shortage_that_the_program_handled_is_harmless(box):
    script = """torch = Torch(0.5)
for size in (32, 12, 2):
    try: torch.empty(size * GIB)
    except OutOfMemoryError: import traceback; traceback.print_exc()
"""
    assert run(box, script).report.verdict == "healthy"
    assert run(box, script + "{}['key']").report.ids == []


def test_the_page_plots_each_library(box):
    traced = run(box, "Library('libnccl.so.2').malloc(GIB); Library('lib<b>.so').malloc(GIB // 2)\n" + LEAK)
    page = cudatrace("analyze", "--format", "html", traced.directory).stdout
    bands = re.findall(r'<path class="band\d" d="([^"]*)"><title>([^<]*)', page)
    assert [name for _, name in bands] == ["lib&#60;b&#62;.so", "NCCL", "PyTorch&#39;s allocator"]
    tops = [min(map(float, re.findall(r"V([\d.]+)", path))) for path, _ in bands]
    assert 22 < tops[0] < tops[1] < tops[2] < 60
    assert "out of memory</text>" in page


@pytest.mark.parametrize("number", [0, -1, 2**63 - 1, "text"])
def test_figures_of_any_size(box, tmp_path, number):
    def wild(value):
        if isinstance(value, dict):
            return {key: item if key == "device" else wild(item) for key, item in value.items()}
        return [wild(item) for item in value] if isinstance(value, list) else number if type(value) is int else value

    report = rewritten(run(box, LEAK), tmp_path, lambda r: wild(r) if r["type"] == "memory" else r)
    assert report.ids == ["vram-exhausted"]
    page = cudatrace("analyze", "--format", "html", tmp_path / "cudatrace-edited.jsonl")
    assert (page.returncode, re.findall(r"[HV]-?(?:nan|inf)", page.stdout)) == (1, [])
