"""Lets real NCCL jobs hang and die on one GPU, and checks who is blamed.

With RECORD=DIR in the environment, the traces are kept in DIR/NAME and the output in DIR/NAME.log, pass or fail.
"""

import os
from pathlib import Path

import pytest
from gpu.jobs import JOBS
from gpu.launcher import Launched
from harness import HAS_GPU, Traced, record_fixture, skip_without_module

pytestmark = [pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU"), pytest.mark.job]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_job(job, tmp_path, tmp_path_factory):
    skip_without_module(job.module)
    if job.needs_root and os.geteuid() != 0:
        pytest.skip("a private network namespace needs root")
    session = tmp_path_factory.getbasetemp()
    launched = Launched(job, tmp_path, (session.parent if "PYTEST_XDIST_WORKER" in os.environ else session) / "gate")
    traced = Traced(None, launched.traces)
    try:
        launched.play()
    finally:
        launched.kill()
        record_fixture(traced, job.name)
        if "RECORD" in os.environ:
            Path(os.environ["RECORD"], f"{job.name}.log").write_text(launched.output)
    assert traced.files and job.prints in launched.output, launched.output
    job.check(traced.report)
