"""The back end for IBM Spectrum LSF 10.1: bsub, bjobs and bkill."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Annotated

from schedulers.backends.base import (
    Backend,
    Batch,
    Ending,
    JobKey,
    JobState,
    Listed,
    Queue,
    Survey,
    limit_ending,
)
from schedulers.backends.commands import BackendError, Closed, Full, TooLarge, Unavailable, UserFull
from schedulers.backends.spelling import gpu_options, read_megabytes
from schedulers.profile import Profile
from steps.attempt import Failure, Resources

GPUS = "-gpu num={gpus}", "-gpu num={gpus}:gmodel={gpu_type}"
# From lsb.err.c, in the open releases of LSF's library, and from its manual. What is not here is permanent.
_ANSWERS = (
    ("array index too large", TooLarge),
    (r"User <[^>]*>: Pending (job|slot) threshold", UserFull),
    (r"Pending (job|slot) threshold|reached its job limit|No job Id can be used now", Full),
    (r"Queue has been closed|queue windows are closed", Closed),
    (
        r"not responding|LSF is down|LSF is processing|LIM is down|Cannot connect to LSF|try later",
        Unavailable,
    ),
    (
        r"Communication time ?out|Timeout on connect|Connection refused|batch daemon internal error",
        Unavailable,
    ),
    (r"XDR encode/decode error|Failed in an LSF library call", Unavailable),
)
_STATES = {
    **dict.fromkeys(("PEND", "PROV", "WAIT"), JobState.QUEUED),
    **dict.fromkeys(("USUSP", "SSUSP"), JobState.SUSPENDED),
    **dict.fromkeys(("UNKWN", "ZOMBI"), JobState.UNREACHABLE),
    **dict.fromkeys(("DONE", "EXIT"), JobState.ENDED),
    "PSUSP": JobState.HELD,
}
_NEEDS_A_PERSON = re.compile(
    r"inactivated by the administrator|invalid or never satisfied|no longer satisfies"
)
_LIMITS = {
    **dict.fromkeys(("TERM_MEMLIMIT", "TERM_SWAP"), Failure.MEMORY),
    **dict.fromkeys(("TERM_RUNLIMIT", "TERM_CPULIMIT"), Failure.TIME),
}
_MADE_WAY = ("TERM_PREEMPT", "TERM_REQUEUE_ADMIN", "TERM_WINDOW", "TERM_LOAD", "TERM_RC_RECLAIM")
_GONE = re.compile(
    r"No matching job found|Job has already finished|is being terminated|Operation is in progress"
)


@dataclass(frozen=True)
class LsfSettings:
    """The profile's `lsf` section."""

    project: Annotated[str | None, "To charge"] = None
    memory_per_slot: Annotated[bool, "Whether the site sets RESOURCE_RESERVE_PER_TASK. Default false"] = False


def size_options(asked: Resources, per_slot: bool, megabytes: float = 1, unit: str = "MB") -> list[str]:
    """Return the options for a task's CPUs, memory, time and hosts. Memory is in units of `megabytes`, named `unit`."""
    options, reserved = ["-n", str(asked.cpus)], ""
    if asked.memory_mb:
        limit = asked.memory_mb / megabytes
        options += ["-M", f"{ceil(limit)}{unit}"]
        reserved = f" rusage[mem={ceil(limit / (asked.cpus if per_slot else 1))}{unit}]"
    options += ["-R", f"span[hosts=1]{reserved}"]
    if asked.seconds:
        minutes = ceil(asked.seconds / 60)
        options += ["-W", f"{minutes // 60}:{minutes % 60:02}"]
    return options + (["-m", " ".join(asked.hosts)] if asked.hosts else [])


class Lsf(Backend):
    """The `Backend` that runs LSF's own commands."""

    Settings = LsfSettings
    programs = ("bsub", "bjobs", "bkill")
    answers = _ANSWERS
    largest_array = 1000
    index_variable = "LSB_JOBINDEX"

    def __init__(self, profile: Profile, settings: LsfSettings, environment: Mapping[str, str]) -> None:
        # Without LSB_NTRIES a command tries for ever, and with BSUB_QUIET bsub prints no id.
        kept = {name: value for name, value in environment.items() if not name.startswith("BSUB_")}
        super().__init__(profile, settings, kept | {"LSB_NTRIES": "1"})

    def submit(self, batch: Batch, script: str) -> Sequence[str]:
        asked = batch.resources
        options = size_options(asked, self.settings.memory_per_slot) + (["-x"] if batch.exclusive else [])
        values = {"-q": asked.queue or self.profile.queue, "-P": self.settings.project}
        options += [word for flag, value in values.items() if value for word in (flag, value)]
        options += self.native_options(asked, gpu_options(asked, self.profile, *GPUS))
        name = f"{batch.name}[1-{batch.size}]" if batch.size > 1 else batch.name
        # With no output file, LSF would send mail about every job.
        options += ["-J", name, "-rn", "-env", "none", "-cwd", "/", "-o", "/dev/null"]
        answer = self.run("bsub", *options, given=f"#!/bin/bash\n{script}\n")
        if not (found := re.search(r"Job <(\d+)>", answer)):
            raise BackendError(f"bsub printed no job id: {answer.strip()[:80]!r}")
        return [found[1]] if batch.size == 1 else [f"{found[1]}[{n + 1}]" for n in range(batch.size)]

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        fields = "jobid jobindex stat job_name exit_code exit_reason pend_reason"
        try:
            said = self.run("bjobs", "-a", "-json", "-o", fields)
        except BackendError as error:
            if not re.fullmatch(r"No (unfinished )?job found", str(error)):
                raise
            said = '{"RECORDS": []}'
        try:
            # A site's wrapper, or a busy server, may print lines first. A reason may hold raw line ends.
            records = json.loads(said[max(0, said.find("{")) :], strict=False)["RECORDS"]
        except (ValueError, KeyError):
            raise Unavailable(f"bjobs gave no list of jobs in JSON: {' '.join(said.split())[:200]}") from None
        self.user_has_jobs = any(job.get("STAT") not in ("DONE", "EXIT", None) for job in records)
        jobs = {}
        for job in records:
            if batch := batches.get(job.get("JOB_NAME", "").partition("[")[0]):
                index = int(job["JOBINDEX"] or 0)
                jobs[batch.name, index or 1] = _listed(
                    batch, f"{job['JOBID']}[{index}]" if index else job["JOBID"], job
                )
        return jobs

    def cancel(self, ids: Collection[str]) -> None:
        try:
            self.run("bkill", *ids)
        except BackendError as error:
            if not all(map(_GONE.search, str(error).split("; "))):
                raise

    def survey(self) -> Survey:
        defaults = re.search(r"Default Queues:(.*)", self.run("bparams"))
        hosts = _table(self.run("lshosts", "-w"))
        cpus = max((int(host["ncpus"]) for host in hosts if host.get("ncpus", "").isdigit()), default=None)
        memory_mb = (
            int(max((read_megabytes(host.get("maxmem", "")) or 0 for host in hosts), default=0)) or None
        )
        first = defaults[1].split()[:1] if defaults else []
        queues = [(row["QUEUE_NAME"], row["STATUS"]) for row in _table(self.run("bqueues", "-w"))]
        return Survey(
            [
                Queue(name, name in first, status.startswith("Open"), cpus, memory_mb)
                for name, status in queues
            ],
            notes=["`bqueues -l` gives each queue's limits, and `bparams -a` RESOURCE_RESERVE_PER_TASK"],
        )


def _table(text: str) -> list[dict[str, str]]:
    header, *rows = [line.split() for line in text.splitlines() if line.strip()] or [[]]
    return [dict(zip(header, row, strict=False)) for row in rows]


def _listed(batch: Batch, job_id: str, job: Mapping[str, str]) -> Listed:
    state, why = _STATES.get(job["STAT"], JobState.RUNNING), job.get("EXIT_REASON", "")
    if state is not JobState.ENDED:
        reason = " ".join(job.get("PEND_REASON", "").split()).rstrip(";")
        is_held = state is JobState.QUEUED and _NEEDS_A_PERSON.search(reason)
        return Listed(job_id, JobState.HELD if is_held else state, reason or job["STAT"], array=job["JOBID"])
    status = job.get("EXIT_CODE") and f"exit status {job['EXIT_CODE']}"
    words, cause = f"LSF says {', '.join(filter(None, (job['STAT'], status, why)))}", why.partition(":")[0]
    if cause in _LIMITS:
        return Listed(job_id, state, ending=limit_ending(_LIMITS[cause], batch.resources, words))
    failure = Failure.PREEMPTED if cause in _MADE_WAY else Failure.LOST
    return Listed(job_id, state, ending=Ending(words, failure, killed=job["STAT"] != "DONE"))
