"""The DRMAA back end, and the Grid Engine commands that tell it what DRMAA cannot."""

import json
import os
import pwd
import re
import select
import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from glob import escape, glob
from typing import Any, Self
from xml.etree import ElementTree

from schedulers.backends.base import (
    BackendError,
    Batch,
    Ending,
    Full,
    JobKey,
    JobState,
    Listed,
    Unavailable,
    limit_ending,
    run_command,
)
from schedulers.backends.drmaa.dialects import choose_dialect, native_specification
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError
from steps.attempt import Failure

_STATIC_TLS = "glibc.rtld.optional_static_tls=16384"
_USUAL_FOLDERS = (
    "/usr/lib/gridengine-drmaa/lib", "/usr/lib/*-drmaa/lib", "/usr/local/lib", "/usr/lib64", "/usr/lib",
    "/usr/lib/*-linux-gnu",
)  # fmt: skip
_DOWN = re.compile(r"unable to (contact|send)|commlib|failed receiving gdi|can't send", re.IGNORECASE)
_FULL = re.compile(
    r"jobs are allowed per|job with more than \d+ tasks|submit limit|MaxSubmit|maximum number of jobs"
    r"|would exceed .* limit|pending job threshold",
    re.IGNORECASE,
)
_INSTALL = (
    "Install your scheduler's DRMAA library (Debian: gridengine-drmaa1.0), or give its path in "
    "DRMAA_LIBRARY_PATH or the profile's drmaa.library. On Slurm, --scheduler slurm needs no library"
)


def find_library(profile: Profile, environment: Mapping[str, str]) -> str | None:
    """Return the path of libdrmaa: the profile's, the environment's, or the first in the usual folders."""
    if named := profile.drmaa.library or environment.get("DRMAA_LIBRARY_PATH"):
        return named
    folders = [f"{escape(root)}/lib/*" for root in [environment.get("SGE_ROOT")] if root]
    for name in ("LSF_LIBDIR", "LD_LIBRARY_PATH"):
        folders += [escape(folder) for folder in environment.get(name, "").split(":") if folder]
    found = (
        path for folder in (*folders, *_USUAL_FOLDERS) for path in sorted(glob(f"{folder}/libdrmaa.so*"))
    )
    return next(filter(os.path.exists, found), None)


class SessionProcess:
    """A child process that runs `session.DrmaaSession`. It is started again if it has died."""

    def __init__(self, library: str | None, environment: Mapping[str, str]) -> None:
        self._tunables = environment.get("GLIBC_TUNABLES", "")
        self._environment = {**environment, "GLIBC_TUNABLES": f"{self._tunables}:{_STATIC_TLS}".lstrip(":")}
        if library:
            self._environment["DRMAA_LIBRARY_PATH"] = library
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the session and return its value, or raise the fitting kind of BackendError."""
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-m", "schedulers.backends.drmaa.session", self._tunables],
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        line = b""
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps([method, *arguments]).encode() + b"\n")
            process.stdin.flush()
            if select.select([process.stdout], [], [], 120)[0]:
                line = process.stdout.readline()
        if not line:
            self.close()
            raise Unavailable("the DRMAA library crashed or gave no answer")
        answer = json.loads(line)
        if "error" not in answer:
            return answer["value"]
        message = re.sub(r"^code \d+: ", "", " ".join(answer["message"].split()))
        if answer["error"] == "DrmCommunicationException" or _DOWN.search(message):
            # A session that has lost its server is slow to find it again.
            self.close()
            raise Unavailable(message)
        if answer["error"] == "TryLaterException" or _FULL.search(message):
            raise Full(message)
        raise BackendError(message)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            try:
                process.communicate(timeout=0.2)
            except subprocess.TimeoutExpired:
                # Leaving a session takes a second or two, and jobs outlive it either way.
                process.kill()
                process.communicate()


class Drmaa:
    """The `Backend` that submits and cancels through libdrmaa. Arrays and reasons need Grid Engine."""

    index_variable = "SGE_TASK_ID"

    def __init__(self, profile: Profile, environment: Mapping[str, str]) -> None:
        self._profile = profile
        self._session = SessionProcess(find_library(profile, environment), environment)
        self._own_ids: set[str] = set()
        try:
            self._dialect = choose_dialect(profile.drmaa, self._connect())
        except SchedulerError:
            self.close()
            raise
        is_grid_engine = self._dialect == "gridengine"
        self._grid_engine = GridEngine.find(environment) if is_grid_engine else None
        # Other libraries may make a bulk job out of single ones, which cannot tell their index.
        self.largest_array = 1000 if is_grid_engine else 1

    def _connect(self) -> str:
        """Load the library, open a session, and return the library's name for its batch system."""
        try:
            self._session.call("load")
        except BackendError as error:
            raise SchedulerError(f"cannot load libdrmaa ({error}). {_INSTALL}") from error
        try:
            system = str(self._session.call("system"))
            # A server that is down is waited for.
            with suppress(Unavailable, Full):
                self._session.call("connect")
        except BackendError as error:
            raise SchedulerError(
                f"cannot open a DRMAA session ({error}). Load your site's settings first: "
                "Grid Engine needs SGE_ROOT and SGE_CELL, which its settings.sh sets"
            ) from error
        return system

    def submit(self, batch: Batch, script: str) -> list[str]:
        native = native_specification(self._dialect, batch, self._profile)
        ids: list[str] = self._session.call("submit", batch.name, script, native, batch.size)
        if not self._grid_engine:
            self._own_ids.update(ids)
        return ids

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        if self._grid_engine:
            return self._grid_engine.list(batches)
        keys = {job: (name, n) for name, batch in batches.items() for n, job in enumerate(batch.ids, 1)}
        ended = {"done": Ending("the job ended", killed=False), "failed": Ending("DRMAA says that it failed")}
        return {
            keys[job]: Listed(job, JobState.ENDED if state in ended else JobState.LIVE, ended.get(state))
            for job, state in self._session.call("states", [*keys]).items()
        }

    def cancel(self, ids: Collection[str]) -> None:
        # DRMAA cannot tell a job's name, so an id from an earlier run may be someone else's by now.
        self._session.call("cancel", [job for job in ids if self._grid_engine or job in self._own_ids])

    def explain(self, batch: Batch, indices: Collection[int]) -> dict[int, Ending]:
        return self._grid_engine.explain(batch, indices) if self._grid_engine else {}

    def close(self) -> None:
        self._session.close()


_ENFORCED_LIMIT = "37"
_SHORTEST_QUEUE_LIMIT = 60
_MB_IN = {"K": 1 / 1024, "M": 1.0, "G": 1024.0, "T": 1024.0**2}


class GridEngine:
    """Lists all jobs by name in one query (qstat), and says why one ended (qacct)."""

    def __init__(self, programs: str, environment: Mapping[str, str]) -> None:
        self._programs, self._environment = programs, environment
        self._stuck: dict[JobKey, str] = {}

    @classmethod
    def find(cls, environment: Mapping[str, str]) -> Self | None:
        """Return an instance if qstat is on PATH or under SGE_ROOT, or else None."""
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
    """Interpret a qacct record. One code stands for all limits, so the job's usage tells which it hit."""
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
