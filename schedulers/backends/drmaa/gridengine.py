"""What DRMAA cannot ask of Grid Engine: all jobs with their names in one query, and why one ended."""

import os
import pwd
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from glob import escape, glob
from typing import Self
from xml.etree import ElementTree

from schedulers.backends.base import (
    BackendError,
    Batch,
    Ending,
    JobKey,
    JobState,
    Listed,
    Unavailable,
    limit_ending,
)
from schedulers.backends.commands import run_command
from steps.attempt import Failure

_ENFORCED_LIMIT = "37"
_SHORTEST_QUEUE_LIMIT = 60
_MB_IN = {"K": 1 / 1024, "M": 1.0, "G": 1024.0, "T": 1024.0**2}


class GridEngine:
    def __init__(self, programs: str, environment: Mapping[str, str]) -> None:
        self._programs, self._environment = programs, environment
        self._stuck: dict[JobKey, str] = {}

    @classmethod
    def find(cls, environment: Mapping[str, str]) -> Self | None:
        installed = glob(f"{escape(environment.get('SGE_ROOT', '/opt/sge'))}/bin/*")
        qstat = shutil.which("qstat", path=":".join([environment.get("PATH", os.defpath), *installed]))
        return cls(os.path.dirname(qstat), environment) if qstat else None

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        # Listed by queue, because a job on a dead node stays "running" and only its queue shows it.
        user = pwd.getpwuid(os.getuid()).pw_name
        answer = self._run("qstat", "-xml", "-f", "-ne", "-g", "d", "-s", "prs", "-u", user)
        try:
            root = ElementTree.fromstring(answer)
        except ElementTree.ParseError as error:
            raise Unavailable(f"qstat's answer is not XML: {error}") from error
        if root.tag != "job_info":
            raise Unavailable(" ".join("".join(root.itertext()).split()))
        jobs, self._stuck = {}, {}
        for holder in [*root.iter("Queue-List"), *root.findall("job_info"), *root.findall("queue_info")]:
            for job in holder.findall("job_list"):
                if (name := job.findtext("JB_name", "")) not in batches:
                    continue
                number, element = job.findtext("JB_job_number", ""), job.findtext("tasks")
                key = (name, int(element or 1))
                state = JobState.UNREACHABLE if "u" in holder.findtext("state", "") else JobState.LIVE
                if "E" in job.findtext("state", ""):
                    state, self._stuck[key] = JobState.STUCK, number
                jobs[key] = Listed(f"{number}.{element}" if element else number, state, array=number)
        return jobs

    def explain(self, batch: Batch, indices: Collection[int]) -> dict[int, Ending]:
        endings = {}
        if stuck := [index for index in indices if (batch.name, index) in self._stuck]:
            reasons = {}
            with suppress(BackendError):
                details = self._run("qstat", "-j", self._stuck[batch.name, stuck[0]])
                reasons = dict(re.findall(r"^error reason\s+(\d+):\s+(.*)", details, re.MULTILINE))
            for index in stuck:
                reason = reasons.get(str(index), "it gave no reason")
                endings[index] = Ending(f"Grid Engine put the job in error state Eqw: {reason}")
        if len(stuck) < len(indices):
            with suppress(BackendError):
                for record in re.split(r"^=+$", self._run("qacct", "-j", batch.name, seconds=20), flags=re.M):
                    fields = dict(re.findall(r"^(\w+) +(.*?) *$", record, re.MULTILINE))
                    index = int(fields["taskid"]) if fields.get("taskid", "").isdigit() else 1
                    if "failed" in fields and index in indices:
                        endings.setdefault(index, _ending(batch, fields))
        return endings

    def _run(self, program: str, *words: str, seconds: float = 60) -> str:
        return run_command([f"{self._programs}/{program}", *words], self._environment, seconds)


def _ending(batch: Batch, fields: dict[str, str]) -> Ending:
    """One code stands for all limits, so what the job used tells which it was."""
    failed, status = " ".join(fields["failed"].split()), fields.get("exit_status", "0")
    words = f"Grid Engine says: failed {failed}, exit status {' '.join(status.split())}"
    asked = batch.resources
    in_request = re.search(r"\bh_rt=(\d+)(?![\d:])", fields.get("category", ""))
    seconds = int(in_request[1]) if in_request else asked.seconds
    lasted = _amount(fields.get("ru_wallclock", ""))[0]
    if seconds and lasted >= seconds:
        return limit_ending(Failure.TIME, asked, words)
    if failed.startswith(_ENFORCED_LIMIT):
        # With no time asked for, the queue's own limit may have ended it. The peak is often not recorded.
        peak, unit = _amount(fields.get("maxvmem", ""))
        is_limited = asked.memory_mb or "h_vmem" in fields.get("category", "")
        had_room = 0 < peak * _MB_IN.get(unit, 2**-20) < 0.9 * (asked.memory_mb or 0)
        is_memory = seconds or lasted < _SHORTEST_QUEUE_LIMIT or (is_limited and not had_room)
        return limit_ending(Failure.MEMORY if is_memory else Failure.TIME, asked, words)
    if failed.startswith("0") and status.startswith("0"):
        return Ending("Grid Engine reports no fault, as after a qdel", killed=False)
    return Ending(words)


def _amount(text: str) -> tuple[float, str]:
    found = re.match(r"([\d.]+)(\w?)", text)
    return (float(found[1]), found[2]) if found else (0.0, "")
