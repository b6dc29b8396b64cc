"""Grid Engine's commands, which tell what its DRMAA library cannot: jobs' names, reasons, and the site's queues."""

import os
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from glob import escape, glob
from typing import Self
from xml.etree import ElementTree

from schedulers.backends.base import (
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
from schedulers.backends.commands import BackendError, Unavailable, run_command
from schedulers.backends.spelling import read_clock, read_megabytes
from steps.attempt import Failure

_ENFORCED_LIMIT = "37"
_SHORTEST_QUEUE_LIMIT = 60
# The resources that sites make stand for memory, in the order in which one is chosen.
_MEMORY_RESOURCES = ("m_mem_free", "h_rss", "mem_free", "h_vmem", "h_data", "virtual_free")


class GridEngine:
    """Lists all jobs by name in one query (qstat), says why one ended (qacct), and surveys the site (qconf)."""

    def __init__(self, programs: str, environment: Mapping[str, str], queue: str | None = None) -> None:
        """`queue` is that of batches which name none."""
        self._programs, self._environment, self.queue = programs, environment, queue
        self._stuck: dict[JobKey, str] = {}
        self.user_has_jobs = False

    @classmethod
    def find(cls, environment: Mapping[str, str], queue: str | None) -> Self | None:
        """Return an instance if qstat is on PATH or under SGE_ROOT, or else None."""
        installed = glob(f"{escape(environment.get('SGE_ROOT', '/opt/sge'))}/bin/*")
        qstat = shutil.which("qstat", path=":".join([environment.get("PATH", os.defpath), *installed]))
        return cls(os.path.dirname(qstat), environment, queue) if qstat else None

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        # Listed by queue, because a job on a dead node stays "running" and only its queue shows it.
        root = self._xml("qstat", "-xml", "-f", "-ne", "-g", "d", "-s", "prs", "-u", users_of(batches))
        if root.tag != "job_info":
            raise Unavailable(" ".join("".join(root.itertext()).split()))
        jobs, self._stuck = {}, {}
        self.user_has_jobs = root.find(".//job_list") is not None
        queues = [*root.iter("Queue-List")]
        # Asked only if jobs wait and none runs.
        are_open = cache(self._are_queues_open)
        for holder in [*queues, *root.findall("job_info"), *root.findall("queue_info")]:
            for job in holder.findall("job_list"):
                if not (batch := batches.get(job.findtext("JB_name", ""))):
                    continue
                number, element = job.findtext("JB_job_number", ""), job.findtext("tasks")
                key = (batch.name, int(element or 1))
                state, reason = _state_of(job.findtext("state", ""), holder.findtext("state", ""))
                if state is JobState.STUCK:
                    self._stuck[key] = number
                elif (
                    state is JobState.QUEUED
                    and not queues
                    and _is_shut(batch.resources.queue or self.queue, are_open())
                ):
                    state, reason = JobState.HELD, f"{reason}, and no instance of its queue is enabled and up"
                jobs[key] = Listed(f"{number}.{element}" if element else number, state, reason, array=number)
        return jobs

    def _are_queues_open(self) -> dict[str, bool]:
        """Return, for each queue, whether it has a slot that is not disabled, unreachable or in error."""
        return {
            queue.findtext("name", ""): queue.findtext("manual_intervention") != queue.findtext("total")
            for queue in self._xml("qstat", "-xml", "-g", "c").iter("cluster_queue_summary")
        }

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
                    fields = _fields(record)
                    index = int(fields["taskid"]) if fields.get("taskid", "").isdigit() else 1
                    if "failed" in fields and index in indices:
                        endings.setdefault(index, _ending(batch, fields))
        return endings

    def survey(self) -> Survey:
        found = Survey(max_jobs=int(self._configured("-sconf").get("max_u_jobs", 0)) or None)
        totals = self._xml("qhost", "-xml").iterfind(".//hostvalue[@name='mem_total']")
        memory_mb = max((read_megabytes(one.text or "") or 0 for one in totals), default=0)
        slots: dict[str, int] = {}
        for instance in self._xml("qstat", "-xml", "-f").iter("Queue-List"):
            name = instance.findtext("name", "").partition("@")[0]
            slots[name] = max(slots.get(name, 0), int(instance.findtext("slots_total", "0")))
        offered: dict[str, None] = {}
        for name, cpus in slots.items():
            queue = self._configured("-sq", name)
            seconds = read_clock(queue.get("h_rt", "").partition(",")[0])
            found.queues.append(
                Queue(name, cpus=cpus or None, memory_mb=int(memory_mb) or None, seconds=seconds)
            )
            offered |= dict.fromkeys(re.findall(r"(?<![@\w.-])[\w.-]++(?!=)", queue.get("pe_list", "")))
        for name in (name for name in offered if name != "NONE"):
            environment = self._configured("-sp", name)
            if environment.get("allocation_rule") == "$pe_slots":
                found.settings.setdefault("parallel_environment", name)
            elif environment.get("control_slaves") == "TRUE":
                found.settings.setdefault("mpi_environment", name)
        rows = (line.split() for line in self._run("qconf", "-sc").splitlines())
        consumed = {row[0]: row[5] for row in rows if len(row) > 5 and row[5] in ("YES", "JOB", "HOST")}
        if name := next((one for one in _MEMORY_RESOURCES if one in consumed), ""):
            found.settings |= {"memory_resource": name, "memory_per_slot": consumed[name] == "YES"}
        return found

    def _configured(self, *words: str) -> dict[str, str]:
        return _fields(self._run("qconf", *words).replace("\\\n", ""))

    def _xml(self, program: str, *words: str) -> ElementTree.Element:
        try:
            return ElementTree.fromstring(self._run(program, *words))
        except ElementTree.ParseError as error:
            raise Unavailable(f"{program}'s answer is not XML: {error}") from error

    def _run(self, program: str, *words: str, seconds: float = 60) -> str:
        return run_command([f"{self._programs}/{program}", *words], self._environment, seconds)


def _fields(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) +(.*?) *$", text, re.MULTILINE))


def _state_of(letters: str, of_queue: str) -> tuple[JobState, str]:
    """Return what the state letters of a job, and of the queue instance that it runs in, amount to."""
    if "E" in letters:
        return JobState.STUCK, ""
    if "u" in of_queue:
        return JobState.UNREACHABLE, ""
    if set(letters) & set("sST"):
        return JobState.SUSPENDED, f"suspended ({letters})"
    if "q" not in letters:
        return JobState.RUNNING, ""
    return (
        (JobState.HELD, f"held ({letters})") if "h" in letters else (JobState.QUEUED, f"queued ({letters})")
    )


def _is_shut(queue: str | None, are_open: Mapping[str, bool]) -> bool:
    return not are_open.get(queue or "", any(are_open.values()))


def _ending(batch: Batch, fields: dict[str, str]) -> Ending:
    """Interpret a qacct record. One code stands for all limits, so the job's usage tells which it hit."""
    failed, status = " ".join(fields["failed"].split()), fields.get("exit_status", "0")
    words = f"Grid Engine says: failed {failed}, exit status {' '.join(status.split())}"
    asked = batch.resources
    in_request = re.search(r"\bh_rt=(\d+)(?![\d:])", fields.get("category", ""))
    seconds = int(in_request[1]) if in_request else asked.seconds
    lasted = float(re.sub(r"[^\d.].*", "", fields.get("ru_wallclock", "")) or 0)
    if seconds and lasted >= seconds:
        return limit_ending(Failure.TIME, asked, words)
    if failed.startswith(_ENFORCED_LIMIT):
        # With no time asked for, the queue's own limit may have ended it. The peak is often not recorded.
        is_limited = asked.memory_mb or "h_vmem" in fields.get("category", "")
        had_room = 0 < (read_megabytes(fields.get("maxvmem", "")) or 0) < 0.9 * (asked.memory_mb or 0)
        is_memory = seconds or lasted < _SHORTEST_QUEUE_LIMIT or (is_limited and not had_room)
        return limit_ending(Failure.MEMORY if is_memory else Failure.TIME, asked, words)
    if failed.startswith("0") and status.startswith("0"):
        return Ending("Grid Engine reports no fault, as after a qdel", killed=False)
    return Ending(words)
