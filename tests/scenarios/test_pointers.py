"""Bad pointers, and the address of a kernel's fault, on a FAKE driver. tests/gpu has them on a real one."""

from pathlib import Path

import pytest
from fake_memory import built, fake_environment, run_script
from harness import analyze, compile_c, cudatrace, read_records, skip_without, words_of, write_records

FREED = "at = app.malloc(4000)\napp.free(at)\n"
LIVE = "at = app.malloc(4000)\n"
HOST = "host = addressof(buffer := ctypes.create_string_buffer(8000))\n"
MADE, RELEASED = "was made at train.py:2", "freed at train.py:3"
TWO_PAGES = "at = app.make('cuMemAddressReserve', GIB); [app.virtual(2 * MIB, at + n * 2 * MIB) for n in (0, 1)]\n"

BAD = {
    "double free": (FREED + "app.free(at)", "4000 bytes of GPU memory that had already been freed", MADE, RELEASED),
    "pooled": ("at = app.malloc_async(512)\napp.free_async(at)\napp.free_async(at)", "already", MADE, RELEASED),
    "pinned": ("at = app.pinned(512)\n" + "app.call('cuMemFreeHost', at)\n" * 2, "pinned host", MADE, RELEASED),
    "reused": (FREED + "at = app.malloc(4000)\napp.free(at)\napp.free(at)", "made at train.py:4", "at train.py:5"),
    "reset": (LIVE + "cu.cuDevicePrimaryCtxReset_v2(0)\napp.free(at)", "destroyed at train.py:3", "reset the device"),
    "a framework's": ("t = Library('libc10_cuda.so'); at = t.malloc(MIB)\napp.free(at)\nt.free(at)", "owns", RELEASED),
    "negative size": (LIVE + "app.call('cuMemsetD8_v2', at, 0, 2**64 - 4)", "as a negative number becomes"),
    "interior": (LIVE + "app.free(at + 16)", "16 bytes into 4000 bytes", MADE),
    "host pointer": (HOST + "app.free(host)", "the host's memory", "free or delete"),
    "wrong call": ("app.free(app.pinned(512))", "does not free", "release it with cudaFreeHost", MADE),
    "overrun": (LIVE + HOST + "app.call('cuMemcpyHtoD_v2', at, host, 8000)", "destination has only 4000", MADE),
    "source": (LIVE + "app.call('cuMemcpyDtoD_v2', app.malloc(MIB), at + 8, 4000)", "offset 8, and its source", "3992"),
    "fill": (LIVE + "app.call('cuMemsetD32_v2', at, 0, 4000)", "fills 16000 bytes"),
    "mappings": (TWO_PAGES + "app.call('cuMemsetD8_v2', at, 0, 5 * MIB)", f"has only {4 << 20}"),
    "copy after free": (FREED + HOST + "app.call('cuMemcpyDtoH_v2', host, at, 8)", "source is in", MADE, RELEASED),
    "swapped": (LIVE + HOST + "app.call('cuMemcpyHtoD_v2', host, at, 8)", "the destination comes first"),
    "host read": (LIVE + "ctypes.string_at(at + 40, 1)", "CPU used a pointer to GPU", "40 bytes into", MADE, ".cpu()"),
    "host write": ("ctypes.memset(app.virtual(2 * MIB), 0, 1)", "CPU used a pointer to GPU", MADE),
    "read after free": (FREED + "ctypes.string_at(at, 1)", "had been freed", MADE, RELEASED),
}


def short_words(finding, box):
    return words_of(finding).replace(f"{box.path}/", "")


@pytest.mark.parametrize("name", BAD)
def test_a_bad_pointer_is_traced_to_its_allocation(box, name):
    script, *phrases = BAD[name]
    report = run_script(box, script).report
    words = short_words(report.cause, box)
    assert report.ids == ["invalid-pointer"]
    assert report.cause["location"].replace(f"{box.path}/", "").startswith(f"train.py:{len(script.splitlines()) + 1}")
    assert [phrase for phrase in phrases if phrase not in words] == [], words


BAD_STREAM = "app.call('cuMemcpyHtoDAsync_v2', at, host, {}, 99)"
NEAR_MISSES = {
    "a crash elsewhere": LIVE + "ctypes.string_at(8, 1)",
    "a crash beside it": LIVE + "ctypes.string_at(at + MIB, 1)",
    "protected pinned memory": "at = app.pinned(4096); ctypes.CDLL(None).mprotect(c_void_p(at), 4096, 0)\n"
    "ctypes.string_at(at, 1)",
    "protected managed memory": "at = app.managed(4096); ctypes.CDLL(None).mprotect(c_void_p(at), 4096, 0)\n"
    "ctypes.string_at(at, 1)",
    "freed, and now the host's": FREED + "ctypes.CDLL(None).mprotect(c_void_p(at), 4096, 1); ctypes.memset(at, 0, 1)",
    "allocated again": FREED + "assert app.malloc(4000) == at\n" + HOST + BAD_STREAM.format(4000),
    "across two mappings": TWO_PAGES + HOST + BAD_STREAM.format("4 * MIB"),
    "a graph's": "cu.cuStreamBeginCapture_v2(16, 0); app.free_async(at := app.malloc_async(512, 16), 16)\n"
    "cu.cuStreamEndCapture(16, byref(c_void_p()))\n" + HOST + BAD_STREAM.format(8),
    "unknown": "app.free(1 << 40)",
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_pointer_that_fits_is_not_blamed(box, name):
    traced = run_script(box, NEAR_MISSES[name])
    assert traced.result.returncode in (-11, 139) or "invalid argument" in traced.result.stderr
    assert "invalid-pointer" not in traced.report.ids


def test_a_copy_that_fails_unnoticed_has_the_same_evidence(box):
    cause = run_script(box, LIVE + HOST + "app.status('cuMemcpyHtoD_v2', at, host, 8000); launch('scale')").report.cause
    assert cause["id"] == "ignored-error"
    assert "destination has only 4000" in words_of(cause)
    assert MADE in short_words(cause, box)


def test_a_double_free_that_is_survived_is_explained_in_the_note(box):
    report = run_script(box, FREED + "app.status('cudaFree', at); launch('scale'); synchronize()").report
    [note] = [finding for finding in report.findings if finding["id"] == "survived-failure"]
    assert report.verdict == "healthy"
    assert "already been freed" in words_of(note)
    assert RELEASED in short_words(note, box)


NATIVE = """int cuInit(int), cuCtxSetCurrent(long), cuMemAlloc_v2(long *, long), cuMemFree_v2(long);
int main(void) { long at; cuInit(0), cuCtxSetCurrent(0x100);
    cuMemAlloc_v2(&at, 4000);
    cuMemFree_v2(at);
    return cuMemFree_v2(at); }
"""


def test_native_lines_are_named_and_survive_redaction(box):
    (box.path / "twice.c").write_text(NATIVE)
    program = compile_c(box.path / "twice", box.path / "twice.c", "-g", Path(built().name, "libcuda.so.1"))
    traced = box.trace(program, env=fake_environment())
    assert "made at main (twice.c:3)" in short_words(traced.report.cause, box)
    assert "freed at main (twice.c:4)" in short_words(traced.report.cause, box)
    assert cudatrace("redact", "-o", box.path / "shared.tar.zst", traced.directory).returncode == 0
    assert "4000 bytes of GPU memory that had already been freed" in words_of(
        analyze(box.path / "shared.tar.zst").cause
    )


WRAPPED = """int cuInit(int), cuCtxSetCurrent(long), cuMemAlloc_v2(long *, long), cuMemFree_v2(long);
long take(void) { long at; cuMemAlloc_v2(&at, 4000); return at; }
int main(void) { cuInit(0), cuCtxSetCurrent(0x100);
    long at = take();
    cuMemFree_v2(at);
    return cuMemFree_v2(at); }
"""


def test_a_wrapper_comes_with_its_caller_and_a_missing_libdw_is_named(box):
    skip_without("libdw")
    (box.path / "twice.c").write_text(WRAPPED)
    program = compile_c(box.path / "twice", box.path / "twice.c", "-g", "-O0", Path(built().name, "libcuda.so.1"))
    traced = box.trace(program, env=fake_environment())
    words = short_words(traced.report.cause, box)
    assert "made at take (twice.c:2), called from main (twice.c:4)" in words
    assert ("(twice.c:5), called" in words, "libdw" in words) == (False, False)
    (box.path / "libdw.so.1").touch()
    without = cudatrace("analyze", traced.directory, env={"LD_LIBRARY_PATH": box.path}).stdout
    assert "made at take (twice), called from main (twice)" in without and "install libdw" in without


def test_a_trace_without_a_ledger_claims_nothing(box):
    [file] = run_script(box, FREED + "app.free(at)").files
    records = [{key: record[key] for key in record if key != "allocation"} for record in read_records(file)]
    assert analyze(write_records(box.path / "old.jsonl", records)).ids == ["unexplained-failure"]


FAULT = "launch('scale', 8); synchronize()"
FREES = {
    "among the suspects": (LIVE + "launch('fill', at); app.free(at)\nlaunch('scale', at); synchronize()", True),
    "before an earlier wait": (FREED + "launch('fill'); synchronize()\n" + FAULT, False),
    "allocated again": (FREED + LIVE + FAULT, False),
    "by a framework": ("torch = Library('libc10_cuda.so'); torch.free(torch.malloc(MIB))\n" + FAULT, False),
    "into a pool": ("app.free_async(app.malloc_async(MIB))\n" + FAULT, False),
}


@pytest.mark.parametrize("name", FREES)
def test_a_kernels_fault_mentions_a_free_that_may_matter(box, name):
    script, matters = FREES[name]
    cause = run_script(box, script).report.cause
    assert cause["id"] == "kernel-fault"
    assert ("freed" in words_of(cause), RELEASED in short_words(cause, box)) == (matters, matters)
    assert ("before the last of these launches; that is the cause only if" in words_of(cause)) == matters


BIG = "at = app.malloc(64 * MIB)\n"
GONE = BIG + "app.free(at)\n"
HEAP = "app.malloc(MIB); at = addressof(buffer := ctypes.create_string_buffer(64 * MIB))\n"
ADDRESSES = {
    "freed": (GONE, "at + 32 * MIB", ["memory that had been freed", MADE, RELEASED], "free that memory only after"),
    "past": (BIG, "at + 64 * MIB", ["just past the end", MADE], "check the kernel's indices"),
    "before": (BIG, "at - 4096", ["before the start", MADE], "negative"),
    "the host's": (HEAP, "at + 32 * MIB", ["in the host's memory"], "memory on the GPU"),
    "allocated again": (GONE + BIG, "at + MIB", ["was allocated when", "made at train.py:4"], "run again"),
    "nowhere": (BIG, "1 << 40", [], "run again"),
}


@pytest.mark.parametrize("name", ADDRESSES)
def test_a_faulting_address_is_placed(box, name):
    """The Xid is SIMULATED."""
    script, address, phrases, fix = ADDRESSES[name]
    traced = run_script(box, f"{script}print(hex(({address}) & -4096), flush=True)\n{FAULT}")
    xid = {"code": 31, "source": "log", "whose": "own", "at_us": 0, "address": traced.result.stdout.strip()}
    records = [*traced.records(), {"type": "gpu_health", "by": "run", "xids": [xid]}]
    cause = analyze(write_records(box.path / "logged.jsonl", records)).cause
    words = short_words(cause, box)
    assert [phrase for phrase in phrases if phrase not in words] == [], words
    assert ("that address" in words) == bool(phrases)
    assert fix in cause["fixes"][0]["text"]
