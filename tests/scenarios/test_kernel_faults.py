"""Device assertions, core dumps and locations.

The assertion-* fixtures and the cores in tests/programs/cores come from an H100. The cores keep only the program's own
cubin. Wherever a program runs here, the driver is FAKE.
"""

import struct

import pytest
import zstandard
from gpu.kernel_faults import FAULTS
from harness import FIXTURES, PYTHON, SOURCES, TRAPS, analyze, compile_c, cudatrace, edited, words_of
from scenarios.test_suspects import PRELUDE

RECORDED = {
    "label": (
        "a label is outside the classes",
        "hf_label.py:5 (in torch/nn/functional.py:3504) launched it: at::native::nll_loss_forward_reduce",
        "num_labels",
    ),
    "probabilities": ("hold NaN", "multinomial.py:5 launched it: at::native::_assert_async_cuda_kernel", "isfinite"),
    "backward": (
        "gather, scatter",
        "GatherBackward0 during /opt/cudatrace/.x17/backward.py:9 launched it: at::native::_scatter_gather",
        "size - 1",
    ),
    "compiled": ("embedding table", "compile_fault.py:5 (in torch/_inductor/", "num_embeddings"),
}
FIRST_LINE = PRELUDE.count("\n") + 1
ATEN = "/pytorch/aten/src/ATen/native/cuda"


def printed(place, function, expression, block=0):
    return f"{place}: {function}: block: [{block},0,0], thread: [1,0,0] Assertion `{expression}` failed."


LABEL = printed(f"{ATEN}/Loss.cu:245", "nll_loss_forward_reduce_cuda_kernel_2d", "t >= 0 && t < n_classes")
LOSS_KERNEL = "_ZN2at6native38nll_loss_forward_reduce_cuda_kernel_2dIfEEvPT_"
ADD_KERNEL = "_ZN2at6native29vectorized_elementwise_kernelILi4EEEvi"


def run(box, script, env=None):
    driver = compile_c(box.path / "libcuda.so.1", TRAPS / "fake_gpu.c", TRAPS / "fake_faults.c")
    (box.path / "app.py").write_text(f"{PRELUDE}{script}\n")
    return box.run(PYTHON, "app.py", driver, env=env)


def failing(line):
    return f"cu.fail_assertion({line.encode()!r}); sys.exit(cu.cuMemAlloc_v2(None, 710) != 0)"


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_assertion_names_the_line_and_the_fix(name, tmp_path):
    summary, location, fix = RECORDED[name]
    assert cudatrace("redact", "-o", tmp_path / "shared.tar.gz", FIXTURES / f"assertion-{name}").returncode == 0
    report, shared = analyze(FIXTURES / f"assertion-{name}"), analyze(tmp_path / "shared.tar.gz")
    cause = report.cause
    assert (report.ids, cause["confidence"]) == (["kernel-fault"], "certain")
    assert summary in cause["summary"] and location in cause["location"] and len(cause["location"]) < 200
    assert [fix in each["text"] for each in cause["fixes"]] == [True]
    assert shared.cause["summary"] == cause["summary"] and "launched it" in shared.cause["location"]


@pytest.mark.parametrize(("fixture", "is_native"), [("exact-write", True), ("exact-twice", False)])
def test_only_a_native_program_is_told_to_build_with_debug_information(fixture, is_native):
    cause = analyze(FIXTURES / fixture).cause
    assert ".py:" not in cause["location"] and ("build with -g," in words_of(cause)) == is_native


def test_recorded_assertion_that_no_call_reported():
    cause = analyze(FIXTURES / "assertion-unreported").cause
    assert cause["id"] == "kernel-fault" and "indexSelectSmallIndex" in words_of(cause)
    assert "number of positions" in cause["fixes"][1]["text"]


@pytest.mark.parametrize("scenario", FAULTS, ids=lambda scenario: scenario.name)
def test_recorded_gpu_scenario(scenario):
    scenario.check(analyze(FIXTURES / scenario.name))


@pytest.mark.parametrize(
    "line, kernel, says",
    [
        (
            printed(f"{ATEN}/Loss.cu:94", "operator()", "input_val >= zero && input_val <= one"),
            "_ZN2at6native29vectorized_elementwise_kernelILi4EZNS0_29binary_cross_entropy_out_cudaEvEUlffE_EEvi",
            "a sigmoid is missing",
        ),
        (
            printed(f"{ATEN}/IndexKernel.cu:92", "operator()", '-sizes[i] <= index && "index out of bounds"'),
            "_ZN2at6native24index_elementwise_kernelILi128EEEvl",
            "tensor[indices]",
        ),
        (
            printed(f"{ATEN}/MultinomialKernel.cu:112", "binarySearchForMultinomial", "cumdist[size - 1] > 0"),
            "_ZN2at6native32sampleMultinomialWithReplacementIfEEvi",
            "adds up to 0",
        ),
        (
            printed(f"{ATEN}/IndexKernel.cu:400", "masked_scatter_size_check", "totalElements <= srcSize"),
            "_ZN2at6native25masked_scatter_size_checkEPKl",
            "more places to fill",
        ),
        (
            printed(
                "aten/src/THCUNN/ClassNLLCriterion.cu:106",
                "void old_kernel(T *) [with T = float]",
                "t >= 0 && t < n_classes",
            ),
            "_Z10old_kernelIfEvPT_",
            "a label is outside",
        ),
        (
            printed(f"{ATEN}/TensorCompare.cu:112", "_assert_async_cuda_kernel", "input[0] != 0"),
            "_ZN2at6native25_assert_async_cuda_kernelIbEEvPKT_",
            "most often torch.multinomial's",
        ),
        (printed(f"{ATEN}/Loss.cu:245", "nll_loss_2d", "t < n_classes"), "_Z11nll_loss_2dv", "a label is outside"),
        (printed("/pytorch/c10/core/DynamicCast.h:78", "fetch_and_cast", "false"), "_Z14fetch_and_castv", "dtype"),
        (printed("/src/own.cu:7", "void demo::fill(T *) [with T = int]", "i < n"), "_ZN4demo4fillIiEEvPT_", "own.cu:7"),
        (printed("/src/own.cu:3", "int helper(int)", "i < n"), "_Z3ownPi", "`i < n` failed in helper"),
        (printed("/src/own.cu:9", f"void big({'Type<int>, ' * 500}int)", "i < 50%|n"), "_Z3bigi", "`i < 50%|n`"),
        (
            printed("/tmp/torchinductor_me/ab/cab.py:34", "unknown", "index out of bounds: 0 <= tmp4 < 7"),
            "triton_poi_fused_index_0",
            "0 <= tmp4 < 7",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_assertion_names_its_kernel_among_others(box, line, kernel, says):
    launches = [
        f"cu.cuLaunchKernel(kernel({name!r}), *range(2, 9), None, P(9), P(10))"
        for name in (ADD_KERNEL, kernel, ADD_KERNEL)
    ]
    report = run(box, "\n".join([*launches, failing(line)])).report
    assert f"app.py:{FIRST_LINE + 1} launched it" in report.cause["location"]
    assert says in words_of(report.cause) and "run again" not in words_of(report.cause)


def test_embedding_is_told_from_another_lookup(tmp_path):
    """A trace from a GPU, EDITED to have the message."""
    line = printed(f"{ATEN}/Indexing.cu:1515", "indexSelectSmallIndex", "srcIndex < srcSelectDimSize")
    layer = {"base": "exact-embedding", "more": [{"type": "message", "text": line}]}
    own_line = {"suspect": {"python_stack": [{"file": "app.py", "function": "f", "line": 3}]}}
    assert "embedding table" in edited(tmp_path, layer).cause["summary"]
    assert "embedding" not in words_of(edited(tmp_path, layer, own_line).cause).replace("exact-embedding", "")


def test_tritons_assertion_picks_the_kernel_that_triton_launched(tmp_path):
    """A trace from a GPU, EDITED to have an assertion instead of a core."""
    line = printed("/app/kernels.py:13", "unknown", "stride too large")
    edits = {"core": {"type": "other"}, "failure": {"code": 710}, "more": [{"type": "message", "text": line}]}
    cause = edited(tmp_path, {"base": "exact-triton"} | edits).cause
    assert "launched it: poke" in cause["location"] and "failed in /app/kernels.py:13" in words_of(cause)


def test_launch_without_that_block_is_not_blamed(box):
    cause = run(box, f"launch('own')\n{failing(printed('own.cu:7', 'void own()', 'i < n', block=2))}").report.cause
    assert "launched it" not in cause["location"] and "own<<<" in words_of(cause)


def test_assertion_survives_floods_of_lines_and_launches(box):
    script = f"""
for i in range(700): print('cuda', ''.join(chr(97 + int(digit)) for digit in str(i)) * 150, file=sys.stderr)
for i in range(500): launch(f'own{{i}}'); launch(f'{ADD_KERNEL}{{i}}')
launch({LOSS_KERNEL!r})
cu.fail_assertion({LABEL.encode()!r}); import os; os.kill(os.getpid(), 9)"""
    report = run(box, script).report
    assert "a label is outside" in report.cause["summary"] and "launched it" in report.cause["location"]
    assert report.cause["id"] == "kernel-fault" and "no call had reported" in words_of(report.cause)


def test_assertion_that_the_program_passes_on_is_no_fault_of_its_own(box):
    traced = run(box, f"launch({LOSS_KERNEL!r}); print({LABEL!r}, file=sys.stderr)")
    assert traced.report.verdict == "healthy" and not traced.records("suspect")


def test_assertion_does_not_explain_a_bad_address(box):
    script = f"launch({LOSS_KERNEL!r}); launch('own'); print({LABEL!r}, file=sys.stderr); cu.cuMemFree_v2(0)"
    assert "label" not in words_of(run(box, script).report.cause)


def test_likeliest_suspects_come_first_and_none_is_hidden(box):
    script = f"""
for i in range(12): launch(f'own{{i}}')
for i in range(450): launch(f'{ADD_KERNEL}{{i}}')
launch('_ZN2at6native21indexSelectSmallIndexIfEEvv', 16); cu.cuMemFree_v2(0)"""
    listed = [line for line in run(box, script).report.cause["evidence"] if "<<<" in line]
    assert [line.split("<")[0].strip() for line in listed] == [f"own{i}" for i in range(12)] + [
        "at::native::indexSelectSmallIndex"
    ]
    assert all(", at " in line for line in listed)


@pytest.mark.parametrize("setting, is_named", [(None, True), (0, False)])
def test_run_has_launch_sites_unless_they_are_turned_off(box, setting, is_named):
    env = {} if setting is None else {"CUDATRACE_LAUNCH_SITES": setting}
    assert (
        "launched it: own" in run(box, "launch('own'); cu.cuMemFree_v2(0)", env).report.cause["location"]
    ) == is_named


def core_bytes(name):
    with zstandard.open(SOURCES / f"cores/{name}.nvcudmp.zst") as file:
        return bytearray(file.read())


def with_core(box, core, error):
    """The wait reports success, as the real driver's does just after a dump."""
    (box.path / "core").write_bytes(core)
    script = f"launch('a'); cu.dump_core({error}); print(cu.cuCtxSynchronize()); sys.exit(1)"
    return run(box, script, {"CUDATRACE_KERNEL_FAULTS": 1, "CORE": box.path / "core"})


def edit_rows(core, kind, offset, layout, value):
    """Sets a field in each row of each table of a kind."""
    (start,), (count,) = struct.unpack_from("Q", core, 40), struct.unpack_from("H", core, 60)
    for index in range(count):
        _, found, _, _, at, size, _, _, _, row_size = struct.unpack_from("IIQQQQIIQQ", core, start + 64 * index)
        for row in range(at, at + size, row_size) if found == 0x80000000 + kind else ():
            struct.pack_into(layout, core, row + offset, value)
    return core


@pytest.mark.parametrize(
    "name, error, line, says",
    [
        ("stack", 700, "native.cu:12", ("a kernel overflowed its stack", "7 calls deep", "cudaLimitStackSize")),
        ("misaligned", 716, "native.cu:11", ("used a misaligned address", "float4")),
        ("triton", 700, "triton_kernel.py:13", ("the kernel is poke", "which one is not known")),
    ],
)
def test_core_gives_the_line_inside_the_kernel(box, name, error, line, says):
    traced = with_core(box, core_bytes(name), error)
    report = traced.report
    assert (traced.result.stdout, report.first_failure["code"]) == (f"{error}\n", error)
    [source] = report.json["processes"][0]["kernel_fault"]["source"]
    assert f"{source['file']}:{source['line']}".endswith(line)
    assert [words for words in (line, *says) if words not in words_of(report.cause)] == []
    assert "no call had reported" not in words_of(report.cause)


def test_other_access_out_of_range_is_no_stack_overflow(box):
    """EDITED: the misaligned kernel's load from global memory gets the stack overflow's exception."""
    words = words_of(with_core(box, edit_rows(core_bytes("misaligned"), 15, 32, "I", 5), 700).report.cause)
    assert "outside its shared or local memory" in words and "overflowed" not in words


@pytest.mark.parametrize("name, kind, offset", [("stack", 14, 24), ("triton", 11, 12)])
def test_no_line_is_guessed_without_an_error_address(box, name, kind, offset):
    """EDITED: the address is marked as not valid."""
    [core] = with_core(box, edit_rows(core_bytes(name), kind, offset, "I", 0), 700).records("core")
    assert core["exception"] and "source" not in core and "at_stack_pointer" not in core


def test_drivers_own_words_are_kept(box):
    """EDITED: driver 580 left the field empty in every core that was seen. It points at another string here."""
    assert "the driver adds: sm_90" in words_of(
        with_core(box, edit_rows(core_bytes("triton"), 11, 40, "Q", 1), 700).report.cause
    )


def test_every_exception_has_a_name(tmp_path):
    """EDITED."""
    for exception in range(1, 36):
        report = edited(tmp_path, {"base": "exact-write", "core": {"exception": exception}})
        assert report.json["processes"][0]["kernel_fault"]["kind"], exception


TORCH = "/env/lib/python3.12/site-packages/torch"
LONG_NAME = "_ZN4demo6launchISt6vectorISt6vectorIiSaIiEESaIS3_EEEEvRKT_S8_S8_"


@pytest.mark.parametrize(
    "files, place",
    [
        (["<string>", "/app/train.py"], "/app/train.py:2,"),
        (
            ["<eval_with_key>.3", f"{TORCH}/fx/graph_module.py", "/app/train.py"],
            "/app/train.py:3 (in torch/fx/graph_module.py:2),",
        ),
        ([f"/cache/ab/c{'a' * 51}.py", "/app/train.py"], "/app/train.py:2,"),
        (["<string>", f"{TORCH}/a.py", "/env/lib/python3.12/multiprocessing/spawn.py", "<string>"], f"{TORCH}/a.py:2,"),
        (["<string>", "<string>"], "<string>:1,"),
        ([], "demo::launch (app),"),
    ],
)
def test_location_is_the_users_line(tmp_path, files, place):
    """EDITED."""
    python = [{"file": file, "function": "f", "line": line} for line, file in enumerate(files, 1)]
    stacks = {"python_stack": python, "stack": [{"module": "/app/app", "function": LONG_NAME, "offset": "0x1"}]}
    assert edited(tmp_path, {"base": "torch-ordinal", "failure": stacks}).cause["location"].startswith(place)


def test_compiled_backward_has_the_line_that_called_backward(box):
    """It has Python frames of its own on the autograd thread, and none is the user's. The engine is FAKE."""
    engine = """
import _thread
start, done = _thread.allocate_lock(), _thread.allocate_lock(); start.acquire(); done.acquire()
def compiled():
    ctypes.CDLL(None).prctl(15, b"pt_autograd_0"); cu.cuCtxSetCurrent(P(0x100))
    while start.acquire():
        cu.cuLaunchKernel(handle, *range(2, 9), None, P(9), P(10)); done.release()
def backward(): cu.cuCtxSynchronize(); start.release(); done.acquire()
_thread.start_new_thread(compiled, ())
"""
    line = printed("/tmp/torchinductor_me/ab/cab.py:34", "unknown", "index out of bounds: 0 <= tmp4 < 7")
    script = f"""handle = kernel("triton_poi_fused_index_0")
exec(compile({engine!r}, "/env/site-packages/torch/engine.py", "exec"))
backward()
backward()
{failing(line)}"""
    assert f"app.py:{FIRST_LINE + 3} (in torch/engine.py:7) launched it" in run(box, script).report.cause["location"]
