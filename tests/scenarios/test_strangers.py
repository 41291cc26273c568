"""Traces that were cut, damaged, converted or never were traces. All are EDITED copies of recorded ones."""

import bz2
import json
import shutil

import pytest
import zstandard
from harness import FIXTURES, analyze, cudatrace, execute

FAILED = next((FIXTURES / "ptx").iterdir())
HEALTHY = next((FIXTURES / "healthy-sum").iterdir())


def text_of(trace):
    return execute(["zstd", "-dc", trace]).stdout


HEADER = text_of(HEALTHY).partition("\n")[0].encode() + b"\n"


@pytest.mark.parametrize(
    "convert",
    [
        lambda text: text.encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("\n", "\r\n\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"```json\n{text}```\n".encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: zstandard.compress(text.replace("\n", "\r\n").encode("utf-8-sig"), 19),
    ],
    ids=["plain", "no-last-break", "crlf", "cr", "fenced", "bom", "utf-16", "recompressed"],
)
def test_converted_and_renamed_trace_reads_the_same(tmp_path, convert):
    (tmp_path / "attachment.txt").write_bytes(convert(text_of(FAILED)))
    assert analyze(tmp_path / "attachment.txt").findings == analyze(tmp_path).findings == analyze(FAILED).findings


def test_trace_beside_its_unpacked_copy_counts_once(tmp_path):
    shutil.copy(FAILED, tmp_path)
    (tmp_path / FAILED.stem).write_text(text_of(FAILED))
    assert len(analyze(tmp_path).json["processes"]) == 1


def test_standard_input():
    assert cudatrace("analyze", "-", input=text_of(FAILED)).returncode == 1


@pytest.mark.parametrize("packed", [True, False])
def test_cut_trace_gives_what_it_holds_and_says_so(tmp_path, packed):
    for trace, verdict in ((FAILED, "failed"), (HEALTHY, "inconclusive")):
        (tmp_path / "cut").write_bytes((trace.read_bytes() if packed else text_of(trace).encode())[:-9])
        report = analyze(tmp_path / "cut")
        assert report.verdict == verdict
        assert any("cut off" in finding["summary"] for finding in report.findings)


def test_flipped_bit_is_noticed(tmp_path):
    damaged = bytearray(HEALTHY.read_bytes())
    damaged[-2] ^= 1
    (tmp_path / "damaged").write_bytes(damaged)
    assert "compressed data is damaged" in str(analyze(tmp_path / "damaged").findings)


BAD_FILES = {
    "it is empty": b"",
    "not a cudatrace trace": b'{"some": "log"}\n',
    "packed with bzip2": bz2.compress(HEADER),
    "it is cut off": HEALTHY.read_bytes()[:40],
    "cut off inside its first line": HEADER[:60],
    "has trace format 2, and this cudatrace reads up to 1": json.dumps(json.loads(HEADER) | {"format": 2}).encode(),
    "longer than the limit of 1.0 MiB": zstandard.compress(HEADER + b" " * (2 << 20)),
    "nests deeper than the limit of 32": HEADER + b"[" * 100_000 + b"\n",
    "more than the limit of 64.0 MiB": zstandard.compress(HEADER) + zstandard.compress(b"\n" * (32 << 20)) * 1000,
    "more records than the limit": zstandard.compress(HEADER + b"{}\n" * 600_000),
}


@pytest.mark.parametrize("reason", BAD_FILES)
def test_bad_file_is_named_and_the_rest_are_read(tmp_path, reason):
    bad = tmp_path / "cudatrace-bad.jsonl.zst"
    bad.write_bytes(BAD_FILES[reason])
    alone = cudatrace("analyze", bad)
    assert (alone.returncode, alone.stdout) == (2, "")
    assert f"{bad}: " in alone.stderr
    assert reason in alone.stderr
    assert analyze(bad, FAILED).ids == ["ptx-newer-than-driver"]
    shutil.copy(HEALTHY, tmp_path)
    assert analyze(tmp_path).verdict == "inconclusive"


def test_records_and_fields_from_a_later_version_are_skipped(tmp_path):
    (tmp_path / "later").write_text(text_of(HEALTHY) + '{"type": "novelty", "field": [1]}\n')
    assert analyze(tmp_path / "later").verdict == "healthy"
