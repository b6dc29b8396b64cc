"""The back end for OpenPBS and PBS Professional: qsub, qselect, qstat and qdel."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from msgspec.structs import replace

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
    users_of,
)
from schedulers.backends.commands import BackendError, Closed, Full, TooLarge, Unavailable, UserFull
from schedulers.backends.spelling import clock, gpu_options, read_clock, read_megabytes
from steps.attempt import Failure, Resources

# From OpenPBS's src/lib/Liblog/pbs_messages.c. What is not here is permanent.
_ANSWERS = (
    ("Array job exceeds", TooLarge),
    (r"per-user limit|user \S+'s limit|jobs (in 'Q' state )?for user", UserFull),
    (r"would exceed|Maximum number of jobs", Full),
    ("Queue is not enabled", Closed),
    (r"cannot connect|Connection (refused|reset)|Communication failure|End of File|timed out", Unavailable),
    (r"Server shutting down|connection table full|temporarily unavailable|Invalid credential", Unavailable),
)
_STATES = {
    **dict.fromkeys("QWT", JobState.QUEUED),
    **dict.fromkeys("SU", JobState.SUSPENDED),
    **dict.fromkeys("FX", JobState.ENDED),
    "H": JobState.HELD,
}
# The values of Exit_status in OpenPBS's src/include/job.h for a job over its memory, vmem, cput or walltime.
_LIMITS = {"-26": Failure.MEMORY, "-27": Failure.MEMORY, "-28": Failure.TIME, "-29": Failure.TIME}
_GONE = re.compile(r"Unknown Job Id|Job has finished|invalid for (state of job|finished array subjob)")


@dataclass(frozen=True)
class PbsSettings:
    """The profile's `pbs` section."""

    account: Annotated[str | None, "To charge, with -A"] = None
    project: Annotated[str | None, "To charge, with -P"] = None
    select: Annotated[str | None, "More for every job's chunk, such as model=rome"] = None


def size_options(asked: Resources, more: str | None = None) -> list[str]:
    """Return the options for a task's CPUs, memory, GPUs, host and time. `more` is added to its chunk."""
    chunk = {
        "ncpus": asked.cpus,
        "mem": asked.memory_mb and f"{asked.memory_mb}mb",
        "ngpus": asked.gpus,
        "host": asked.hosts and asked.hosts[0],
    }
    parts = [*(f"{name}={value}" for name, value in chunk.items() if value), *([more] if more else [])]
    time = ["-l", f"walltime={clock(asked.seconds)}"] if asked.seconds else []
    return ["-l", f"select=1:{':'.join(parts)}", *time]


class Pbs(Backend):
    """The `Backend` that runs the commands of PBS. Torque's have the same names, and are not the same."""

    Settings = PbsSettings
    programs = ("qsub", "qselect", "qstat", "qdel", "pbsnodes")
    answers = _ANSWERS
    largest_array = 1000
    index_variable = "PBS_ARRAY_INDEX"

    def submit(self, batch: Batch, script: str) -> Sequence[str]:
        asked, site = batch.resources, self.settings
        # PBS takes GPUs only in the chunk, so the profile's words for them go there.
        gpus = gpu_options(asked, self.profile, "ngpus={gpus}")
        options = size_options(replace(asked, gpus=0), ":".join(filter(None, (gpus, site.select))))
        values = {"-q": asked.queue or self.profile.queue, "-A": site.account, "-P": site.project}
        options += [word for flag, value in values.items() if value for word in (flag, value)]
        options += ["-l", "place=excl"] if batch.exclusive else []
        # An array must be rerunnable. A job that starts again finds that it has begun before, and ends.
        own = ["-J", f"1-{batch.size}", "-r", "y"] if batch.size > 1 else ["-r", "n"]
        own += ["-f", "-N", batch.name, "-m", "n", "-j", "oe", "-o", "/dev/null"]
        # As a script it would run below a login shell, whose death at SIGTERM ends the job before traps have run.
        answer = self.run(
            "qsub", *options, *self.native_options(asked), *own, "--", "/bin/bash", "-c", script
        )
        if not (found := re.search(r"^\d+(\[\])?(\.\S+)?$", answer, re.MULTILINE)):
            raise BackendError(f"qsub printed no job id: {answer.strip()[:80]!r}")
        return [found[0].replace("[]", f"[{index}]") for index in range(1, batch.size + 1)]

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        # qstat cannot give full records of one user's jobs, and a large site has very many in all.
        ids = self.run("qselect", "-u", users_of(batches)).split()
        self.user_has_jobs = bool(ids)
        records = self._records(*ids) if ids else {}
        jobs = {}
        for job_id, job in records.items():
            if (batch := batches.get(job.get("Job_Name", ""))) and "[]" not in job_id:
                index, array = int(job.get("array_index", 1)), job.get("array_id")
                # The scheduler's comment on an array that waits is on the array.
                comment = job.get("comment") or records.get(array or "", {}).get("comment", "")
                jobs[batch.name, index] = _listed(batch, job_id, job | {"comment": comment})
                if "Can Never Run" in comment and self._is_too_large(batch.resources):
                    ending = Ending(
                        f"no node is large enough for the job (PBS says: {comment})", Failure.REFUSED
                    )
                    jobs[batch.name, index] = Listed(job_id, JobState.STUCK, ending=ending)
        return jobs

    @cached_property
    def _largest_node(self) -> tuple[int, float]:
        """The most CPUs and the most megabytes that any host has, be it in service or not."""
        hosts: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0])
        for name, node in _blocks(self.run("pbsnodes", "-a")).items():
            total = hosts[node.get("resources_available.host", name)]
            total[0] += int(node.get("resources_available.ncpus", 0))
            total[1] += read_megabytes(node.get("resources_available.mem", "")) or 0
        cpus, memory_mb = (max((total[n] for total in hosts.values()), default=0) for n in (0, 1))
        return int(cpus), memory_mb

    def _is_too_large(self, asked: Resources) -> bool:
        cpus, memory_mb = self._largest_node
        return 0 < cpus < asked.cpus or 0 < memory_mb < (asked.memory_mb or 0)

    def _records(self, *words: str) -> dict[str, dict[str, str]]:
        """Return jobs' attributes, by id. A job that has just ended makes qstat fail after it has given the others."""
        try:
            return _blocks(self.run("qstat", "-f", "-t", *words))
        except BackendError as error:
            if not _are_only_gone(error):
                raise
            return _blocks(error.output)

    def cancel(self, ids: Collection[str]) -> None:
        try:
            self.run("qdel", *ids)
        except BackendError as error:
            if not _are_only_gone(error):
                raise

    def explain(self, batch: Batch, indices: Collection[int]) -> dict[int, Ending]:
        """Ask the server's history, which a site may have turned off."""
        wanted = {batch.ids[index - 1]: index for index in indices if batch.ids}
        with suppress(BackendError):
            return {
                wanted[job_id]: _ending(batch, job)
                for job_id, job in (self._records("-x", *wanted) if wanted else {}).items()
                if job_id in wanted
                and job.get("Job_Name") == batch.name
                and job.get("job_state") in ("F", "X")
            }
        return {}

    def survey(self) -> Survey:
        server = next(iter(_blocks(self.run("qstat", "-B", "-f")).values()), {})
        cpus, memory = self._largest_node
        found = Survey()
        for name, queue in _blocks(self.run("qstat", "-Q", "-f")).items():
            limits = server | queue
            found.queues.append(
                Queue(
                    name,
                    name == server.get("default_queue"),
                    queue.get("enabled") == "True" and queue.get("from_route_only") != "True",
                    min(cpus, int(limits.get("resources_max.ncpus", cpus))) or None,
                    int(min(memory, read_megabytes(limits.get("resources_max.mem", "")) or memory)) or None,
                    read_clock(limits.get("resources_max.walltime", "")),
                )
            )
            most = re.search(r"\[u:PBS_GENERIC=(\d+)\]", limits.get("max_queued", ""))
            if most and found.queues[-1].is_default:
                found.max_jobs = int(most[1])
        return found


def _are_only_gone(error: BackendError) -> bool:
    return all(map(_GONE.search, str(error).split("; ")))


def _blocks(text: str) -> dict[str, dict[str, str]]:
    """Read the long form of qstat or pbsnodes: a heading, and indented `name = value` lines that a tab continues.

    Their JSON form is not always valid JSON.
    """
    blocks: dict[str, dict[str, str]] = {}
    block: dict[str, str] = {}
    for line in text.replace("\n\t", "").splitlines():
        if found := re.fullmatch(r"(?:(?:Job Id|Queue|Server): *)?([\w.\[\]@-]+)", line):
            block = blocks.setdefault(found[1], {})
        elif found := re.fullmatch(r" +([\w.]+) = (.*)", line):
            block.setdefault(found[1], found[2])
    return blocks


def _listed(batch: Batch, job_id: str, job: Mapping[str, str]) -> Listed:
    state, comment = _STATES.get(job.get("job_state", ""), JobState.RUNNING), job["comment"]
    if state is JobState.ENDED:
        return Listed(job_id, state, ending=_ending(batch, job) if "Exit_status" in job else None)
    if state is JobState.HELD and "too many failed attempts" in comment:
        return Listed(job_id, JobState.STUCK, ending=Ending(f"PBS says: {comment}"))
    # This is said of nodes that are offline too, so it is not final.
    if state is JobState.QUEUED and re.search("Can Never Run|Queue not started", comment):
        state = JobState.HELD
    usual = {JobState.HELD: "held", JobState.SUSPENDED: "suspended", JobState.QUEUED: "queued"}.get(state, "")
    reason = (
        comment if comment.startswith(("Not Running", "Can Never Run")) and job["job_state"] == "Q" else usual
    )
    return Listed(job_id, state, reason, array=job.get("array_id"))


def _ending(batch: Batch, job: Mapping[str, str]) -> Ending:
    status, comment = job.get("Exit_status", "none"), job.get("comment", "")
    words = f"PBS says: exit status {status}" + (comment and f", {comment}")
    if status in _LIMITS:
        return limit_ending(_LIMITS[status], batch.resources, words)
    if "preempt" in comment.lower():
        return Ending(words, Failure.PREEMPTED)
    return Ending(words, killed=status != "0")
