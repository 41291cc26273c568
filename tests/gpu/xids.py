"""Real Xids, from faults of our own process. test_xids.py runs and records them, and test_fixtures.py replays them."""

from harness import words_of

XIDS = {"address": 31, "assertion": 43, "stale-graph": 31}
WITH_THE_LOG = {
    "address": ["writing to the page at 0x123456000"],
    "assertion": ["for this process"],
    "stale-graph": ["memory that had been freed", "uses the addresses that it was captured with"],
}


def check_xid(name, report, read_log=True):
    assert report.ids == ["kernel-fault"], report.findings
    phrases = [f"Xid {XIDS[name]}", "not to the hardware", *(WITH_THE_LOG[name] if read_log else [])]
    assert [phrase for phrase in phrases if phrase not in words_of(report.cause)] == []
