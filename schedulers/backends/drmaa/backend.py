"""The DRMAA back end, and the process through which it calls the library."""

import json
import os
import re
import select
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from glob import escape, glob
from typing import Any

from schedulers.backends.base import Backend, Batch, Ending, JobKey, JobState, Listed, Survey
from schedulers.backends.commands import (
    Answers,
    BackendError,
    Closed,
    Full,
    TooLarge,
    Unavailable,
    UserFull,
    classified,
)
from schedulers.backends.drmaa.dialects import (
    DrmaaSettings,
    choose_dialect,
    native_specification,
    refusal_of_ranks,
)
from schedulers.backends.drmaa.gridengine import GridEngine
from schedulers.backends.slurm import answers as slurm
from schedulers.backends.slurm.backend import Slurm, SlurmSettings
from schedulers.backends.slurm.request import exported
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError
from steps.attempt import RankRequest

_STATIC_TLS = "glibc.rtld.optional_static_tls=16384"
_USUAL_FOLDERS = (
    "/usr/lib/gridengine-drmaa/lib", "/usr/lib/*-drmaa/lib", "/usr/local/lib", "/usr/lib64", "/usr/lib",
    "/usr/lib/*-linux-gnu",
)  # fmt: skip
# Grid Engine's words, PBS's and LSF's, and then Slurm's. What is not here is permanent.
_ANSWERS: Answers = (
    (r"job with more than \d+ tasks", TooLarge),
    (r"jobs are allowed per user|per-user limit", UserFull),
    (r"jobs are allowed per|maximum number of jobs|would exceed .* limit|pending job threshold", Full),
    (r"Queue is not enabled|Queue has been closed", Closed),
    (r"unable to send|commlib|failed receiving gdi|can't send", Unavailable),
    *slurm.ANSWERS,
)
_KINDS = {"DrmCommunicationException": Unavailable, "TryLaterException": Full}
_STATES = {
    "queued_active": JobState.QUEUED,
    **dict.fromkeys(("system_on_hold", "user_on_hold", "user_system_on_hold"), JobState.HELD),
    **dict.fromkeys(("system_suspended", "user_suspended", "user_system_suspended"), JobState.SUSPENDED),
    **dict.fromkeys(("done", "failed"), JobState.ENDED),
}
_ENDINGS = {"done": Ending("the job ended", killed=False), "failed": Ending("DRMAA says that it failed")}
_OF_ADDRESS_SPACE = ("h_vmem", "s_vmem", "h_data", "s_data")
_INSTALL = (
    "Install your scheduler's DRMAA library (Debian: gridengine-drmaa1.0), or give its path in "
    "DRMAA_LIBRARY_PATH or the profile's drmaa.library. On Slurm, --scheduler slurm needs no library"
)


def find_library(settings: DrmaaSettings, environment: Mapping[str, str]) -> str | None:
    """Return the path of libdrmaa: the profile's, the environment's, or the first in the usual folders."""
    if named := settings.library or environment.get("DRMAA_LIBRARY_PATH"):
        return str(named)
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
        error = classified(_KINDS.get(answer["error"], BackendError)(message), _ANSWERS)
        if isinstance(error, Unavailable):
            # A session that has lost its server is slow to find it again.
            self.close()
        raise error

    def close(self) -> None:
        if process := self._process:
            self._process = None
            try:
                process.communicate(timeout=0.2)
            except subprocess.TimeoutExpired:
                # Leaving a session takes a second or two, and jobs outlive it either way.
                process.kill()
                process.communicate()


class Drmaa(Backend):
    """The `Backend` that submits through libdrmaa. On Grid Engine and Slurm, their commands list and explain."""

    Settings = DrmaaSettings
    index_variable = "SGE_TASK_ID"

    def __init__(self, profile: Profile, settings: DrmaaSettings, environment: Mapping[str, str]) -> None:
        super().__init__(profile, settings, environment)
        self._session = SessionProcess(find_library(settings, environment), environment)
        self._own_ids: set[str] = set()
        try:
            self._dialect = choose_dialect(settings, self._connect())
        except SchedulerError:
            self.close()
            raise
        self._commands: GridEngine | Slurm | None = None
        if self._dialect == "gridengine":
            self._commands = GridEngine.find(environment, profile.queue)
            # Other libraries may make a bulk job out of single ones, which cannot tell their index.
            self.largest_array = 1000
            self.limits_address_space = settings.memory_resource in _OF_ADDRESS_SPACE
        elif self._dialect == "slurm":
            self.starts_clean = True
            with suppress(SchedulerError):
                self._commands = Slurm(profile, SlurmSettings(), environment)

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

    def submit(self, batch: Batch, script: str) -> Sequence[str]:
        native = native_specification(self._dialect, batch, self.profile, self.settings)
        words, only = ["/bin/bash", "-c", script], None
        if self._dialect == "slurm":
            # slurm-drmaa gives a job all of this process's variables, and puts the words in a script of its own,
            # whose death at SIGTERM would end the job before traps have run.
            words, only = ["exec", *words], exported(self.environment)
        ids: list[str] = self._session.call("submit", batch.name, words, native, batch.size, only)
        self._own_ids.update(() if self._commands else ids)
        return ids

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        if self._commands:
            jobs = self._commands.list(batches)
            self.user_has_jobs = self._commands.user_has_jobs
            return jobs
        keys = {job: (name, n) for name, batch in batches.items() for n, job in enumerate(batch.ids, 1)}
        return {
            keys[job]: Listed(
                job, _STATES.get(state, JobState.RUNNING), state.replace("_", " "), _ENDINGS.get(state)
            )
            for job, state in self._session.call("states", [*keys]).items()
        }

    def cancel(self, ids: Collection[str]) -> None:
        if isinstance(self._commands, Slurm):
            self._commands.cancel(ids)
        else:
            # DRMAA cannot tell a job's name, so an id from an earlier run may be someone else's by now.
            self._session.call("cancel", [job for job in ids if self._commands or job in self._own_ids])

    def explain(self, batch: Batch, indices: Collection[int]) -> dict[int, Ending]:
        return self._commands.explain(batch, indices) if self._commands else {}

    def survey(self) -> Survey:
        return self._commands.survey() if self._commands else Survey()

    def close(self) -> None:
        self._session.close()

    @classmethod
    def refuses_ranks(
        cls, span: RankRequest, settings: Any, environment: Mapping[str, str]
    ) -> tuple[str, str] | None:
        return refusal_of_ranks(
            span, settings.dialect or ("gridengine" if "SGE_ROOT" in environment else None)
        )
