"""What every scheduler promises, run against each of them."""

import os

import pytest

from schedulers.combined import CombinedScheduler
from schedulers.local.lane import SingleThread
from schedulers.local.pool import ThreadPool
from schedulers.profile import Profile
from schedulers.testing.contract import BackendContract, SchedulerContract


class TestLocalLanes(SchedulerContract):
    @pytest.fixture(params=["single", "pool", "combined"])
    def scheduler(self, request, bench):
        pool, single = (
            ThreadPool(1, environment=bench.environment),
            SingleThread(environment=bench.environment),
        )
        made = {"single": single, "pool": pool}.get(request.param) or CombinedScheduler(pool, single)
        made.listener = bench.events.append
        return bench.keep(made)


@pytest.mark.full
class TestBackEnds(BackendContract):
    @pytest.fixture(
        params=[
            "gridengine",
            "slurm",
            *(pytest.param(name, marks=pytest.mark.slow) for name in ("slurm_drmaa", "pbs")),
        ]
    )
    def system(self, request):
        if request.param == "pbs" and "traps_run" in request.node.name and not os.geteuid():
            pytest.skip(
                "PBS does not see root's processes, so it calls a job ended while its traps still run"
            )
        return request.getfixturevalue(request.param)

    @pytest.fixture
    def profile(self, system):
        return Profile(system.scheduler)

    @pytest.fixture
    def variables(self, system):
        return system.env
