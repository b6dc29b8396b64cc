"""Finding and loading libdrmaa, working with nothing but DRMAA, and reading Grid Engine's records."""

import psutil
import pytest
from clusters.fixtures import wrap_programs

from harness import eventually
from schedulers.backends.base import Batch
from schedulers.backends.drmaa.backend import find_library
from schedulers.backends.drmaa.dialects import DrmaaSettings
from schedulers.backends.drmaa.gridengine import GridEngine
from schedulers.cluster.lane import end_earlier_jobs
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError
from steps.attempt import Failure, Resources


def test_the_library_is_found_with_no_variable_set(bench, gridengine):
    environment = {**bench.environment, **gridengine.env, "DRMAA_LIBRARY_PATH": ""}
    assert "libdrmaa.so" in find_library(DrmaaSettings(), environment)


def test_the_profile_wins_over_the_variable_and_that_over_the_installation(tmp_path):
    installed = tmp_path / "lib/lx-amd64/libdrmaa.so"
    installed.parent.mkdir(parents=True)
    installed.touch()
    root = {"SGE_ROOT": str(tmp_path)}
    named = {**root, "DRMAA_LIBRARY_PATH": "/b"}
    assert find_library(DrmaaSettings(library="/a"), named) == "/a"
    assert find_library(DrmaaSettings(), named) == "/b"
    assert find_library(DrmaaSettings(), root) == str(installed)


def test_a_missing_library_says_what_to_install(bench, gridengine):
    with pytest.raises(
        SchedulerError, match=r"cannot load libdrmaa .*/nowhere\.so.* Install .*gridengine-drmaa"
    ):
        bench.started(gridengine, drmaa={"library": "/nowhere.so"})


def test_missing_site_settings_are_named(bench, gridengine, monkeypatch):
    monkeypatch.setitem(gridengine.env, "SGE_ROOT", "/nowhere")
    with pytest.raises(SchedulerError, match="needs SGE_ROOT and SGE_CELL"):
        bench.started(gridengine)


def test_a_crash_of_the_library_loses_nothing(bench, gridengine):
    lane = bench.started(gridengine)
    lane.submit(bench.attempt("a", "pause a"))
    bench.reached("a")
    [session] = [child for child in psutil.Process().children() if "drmaa.session" in str(child.cmdline())]
    session.kill()
    bench.resume("a")
    outcomes = bench.finish(lane, bench.attempt("b"))
    assert [outcomes[key].failure for key in "ab"] == [None, None]


def test_drmaa_alone_can_follow_adopt_and_end_jobs(bench, gridengine, monkeypatch):
    """This is how wf works with PBS's and LSF's libraries."""
    monkeypatch.setattr(GridEngine, "find", lambda *_: None)
    lane = bench.started(gridengine, grace=1)
    lane.submit(bench.attempt(key, f"pause {key}", pack=1) for key in ("lost", "adopted", "ended"))
    bench.reached("lost", "adopted", "ended")
    gridengine.control("exec", "head", "kill", "-KILL", bench.worker_of("lost")[1])
    assert eventually(lambda: lane.result(bench.step))[f"{bench.step}/lost"].failure is Failure.LOST
    lane.stop(detach=True)

    lane = bench.started(gridengine, grace=1)
    bench.resume("adopted")
    assert bench.finish(lane, lane.earlier_jobs()[f"{bench.step}/adopted"])["adopted"].failure is None
    lane.stop(detach=True)

    assert end_earlier_jobs(Profile(), str(bench.jobs), bench.environment | gridengine.env) == 1
    eventually(lambda: not gridengine.jobs(bench.step))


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
