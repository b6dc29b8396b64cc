"""Launching the ranks of an iteration, and launching them all again when one is lost."""

import json
import os
import subprocess

from steps.attempt import HOSTFILE, WORK, Attempt
from steps.iterate.faults import Bug, Incidents, Loss
from steps.iterate.loop import Loop
from steps.iterate.processes import how_it_ended
from steps.iterate.ranks import SAME_MPI
from steps.iterate.reports import Reports
from steps.python.iteration import command_for, settings_of


def launch_until_done(attempt: Attempt, loop: Loop, incidents: Incidents) -> None:
    launcher = json.loads(os.environ["WF_LAUNCHER"])
    # Through `env`, so that they arrive whatever `pass_env` says.
    settings = ["env", *(f"{name}={value}" for name, value in settings_of(attempt).items())]
    while not loop.is_done:
        reports = Reports(f"{attempt.folder}/ranks-{os.urandom(4).hex()}")
        words = [*launcher, *settings, *command_for(attempt, "rank"), reports.folder, str(_ranks(attempt))]
        code = subprocess.call(words, cwd=f"{attempt.folder}/{WORK}")
        fault = reports.fault()
        if isinstance(fault, Bug):
            raise fault
        if not reports.has_started():
            raise Bug(f"MPI did not start. {SAME_MPI}" if fault else "the ranks were not launched")
        loss = Loss(*fault.args) if fault else Loss(f"the ranks' launcher {how_it_ended(code)}")
        loop.resume()
        if not loop.is_done:
            incidents.recover_from(loss)
        else:
            for warning in reports.warnings() + ([loss] if fault or code else []):
                incidents.warn_of(warning)


def _ranks(attempt: Attempt) -> int:
    with open(f"{attempt.folder}/{HOSTFILE}", "rb") as hosts:
        return len(hosts.read().splitlines())
