"""Grid Engine has one code for all its limits. These are records that a short test cannot bring about."""

import pytest
from clusters.fixtures import wrap_programs

from schedulers.backends.base import Batch
from schedulers.backends.drmaa.gridengine import GridEngine
from steps.attempt import Failure, Resources


@pytest.mark.parametrize(
    ("asked", "lasted", "peak", "failure"),
    [
        (Resources(memory_mb=4096, seconds=3600), "3601s", "4.000GB", Failure.TIME),
        (Resources(memory_mb=4096, seconds=3600), "900s", "0.000B", Failure.MEMORY),
        (Resources(memory_mb=4096), "900s", "0.000B", Failure.MEMORY),
        (Resources(memory_mb=4096), "900s", "3.950GB", Failure.MEMORY),
        (Resources(memory_mb=4096), "7201s", "512.000MB", Failure.TIME),
        (Resources(), "7201s", "512.000MB", Failure.TIME),
        (Resources(), "3s", "512.000MB", Failure.MEMORY),
    ],
)
def test_what_the_job_used_tells_which_limit_ended_it(tmp_path, asked, lasted, peak, failure):
    record = f"====\ntaskid undefined\nfailed 37 : qmaster enforced\nru_wallclock {lasted}\nmaxvmem {peak}"
    grid_engine = GridEngine(str(tmp_path), {"PATH": wrap_programs(tmp_path, {"qacct": f"echo '{record}'"})})
    assert grid_engine.explain(Batch("wf-a", "drmaa", "/a", 1, asked), [1])[1].failure is failure
