"""The Slurm back end: sbatch, squeue and scancel, and sacct where the site has it."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache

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
from schedulers.backends.gpu_request import gpu_options
from schedulers.backends.mpi_request import refusal, slurm_options
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError
from steps.attempt import Failure, Resources
from steps.job import JobFiles
from steps.run.logs import tail

_ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
    "PREEMPTED", "TIMEOUT",
}  # fmt: skip
_DOWN = re.compile(
    r"unable to contact|timed out|connect failure|connection (refused|reset)|zero bytes"
    r"|transport endpoint|standby mode|communication|munge|unexpected message",
    re.IGNORECASE,
)
_FULL = re.compile(r"Submit\w*Limit|MaxSubmit|temporarily|queue full|Invalid job array specification")
# Slurm ends every refusal by a policy with a sentence that mentions a "job submit limit".
_OTHER_POLICY = re.compile(r"(QOS|Assoc)(Max|Min|Grp)")
# Slurm accepts these requests, and then keeps them pending for ever.
_NEVER_STARTS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|DependencyNeverSatisfied|QOSMin"
    r"|Max\w+Per(Job|Node)|MaxMemPerLimit"
)
_OVER_MEMORY = re.compile(r"Exceeded job memory limit|exceeded memory limit|oom[-_]kill")


class Slurm:
    """The `Backend` that runs Slurm's own commands."""

    largest_array = 1000
    index_variable = "SLURM_ARRAY_TASK_ID"

    def __init__(self, profile: Profile, environment: Mapping[str, str]) -> None:
        self._profile = profile
        # A user's own filters would hide jobs from the listing.
        self._environment = {
            name: value
            for name, value in environment.items()
            if not name.startswith(("SQUEUE_", "SCANCEL_", "SACCT_", "SINFO_"))
        }
        self._nodes = cache(self._find_nodes)
        for program in ("sbatch", "squeue", "scancel"):
            if not shutil.which(program, path=environment.get("PATH")):
                raise SchedulerError(
                    f"Slurm's {program} is not on PATH: run wf on a host that can submit jobs, load "
                    "your site's Slurm module, or install the client (Debian: slurm-client)"
                )
        if (settings := environment.get("SLURM_CONF")) and not os.path.exists(settings):
            raise SchedulerError(f"SLURM_CONF names {settings}, which does not exist")
        try:
            self._run("sbatch", "--version")
        except BackendError as error:
            if "configuration" in str(error):
                raise SchedulerError(f"Slurm is not set up here: set SLURM_CONF ({error})") from error

    def submit(self, batch: Batch, script: str) -> list[str]:
        script_path, exported_path = f"{batch.folder}/sbatch.sh", f"{batch.folder}/exported"
        with open(script_path, "w") as file:
            file.write(f"#!/bin/bash\n{script}\n")
        # Any use of --export but ALL makes Slurm run a login shell first, and upsets srun in the job.
        with open(exported_path, "wb") as exported:
            for name in self._environment.keys() & {"PATH", "HOME", "USER", "LOGNAME"}:
                exported.write(os.fsencode(f"{name}={self._environment[name]}\0"))
        log = batch.folder.replace("%", "%%") + ("/%a.log" if batch.size > 1 else "/1.log")
        try:
            answer = self._run(
                "sbatch",
                *self._options(batch),
                # These come after the user's options, because the lane depends on them.
                "--parsable",
                f"--job-name={batch.name}",
                f"--export-file={exported_path}",
                # A backslash cannot be escaped in a pattern. The launcher opens the log in any case.
                "--output=" + ("/dev/null" if "\\" in log else log),
                "--open-mode=append",
                *([f"--array=1-{batch.size}"] if batch.size > 1 else []),
                script_path,
            )
        except BackendError as error:
            said = str(error)
            if _FULL.search(said) or ("submit limit" in said and not _OTHER_POLICY.search(said)):
                raise Full(said) from error
            if _DOWN.search(said):
                raise Unavailable(said) from error
            raise
        if not (found := re.search(r"^\d+(?=;|$)", answer, re.MULTILINE)):
            raise BackendError(f"sbatch printed no job id: {answer.strip()}")
        return [found[0]] if batch.size == 1 else [f"{found[0]}_{n + 1}" for n in range(batch.size)]

    def _options(self, batch: Batch) -> list[str]:
        asked = batch.resources
        values = {
            "time": asked.seconds and f"{asked.seconds // 60}:{asked.seconds % 60:02}",
            "partition": asked.queue or self._profile.queue,
            "account": self._profile.slurm.account,
        }
        options = [*_size(asked), "--no-requeue", "--chdir=/"]
        options += [f"--{name}={value}" for name, value in values.items() if value]
        if batch.exclusive:
            options.append("--exclusive")
        if asked.hosts:
            options += self._any_of(",".join(asked.hosts), bool(asked.span))
        gpus = gpu_options(asked, self._profile, "slurm")
        for native in filter(None, (gpus, self._profile.native, asked.native)):
            try:
                options += shlex.split(native)
            except ValueError as error:
                raise BackendError(f"cannot read `native: {native}`: {error}") from error
        return options

    def _any_of(self, hosts: str, may_span: bool) -> list[str]:
        """Return options that allow any of `hosts`. --nodelist would ask for all, so the others are excluded."""
        allowed = self._nodes(f"--nodes={hosts}") if may_span or set(hosts) & set(",[") else set()
        if not allowed:
            return [f"--nodelist={hosts}"]
        others = sorted(self._nodes() - allowed)
        return [f"--exclude={','.join(others)}"] if others else []

    def _find_nodes(self, *options: str) -> set[str]:
        return set(self._run("sinfo", "--all", "--noheader", "--Node", "--format=%N", *options).split())

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        options = ("--all", "--array", "--noheader", "--states=all", f"--user={os.getuid()}")
        jobs: dict[JobKey, Listed] = {}
        for fields in _rows(self._run("squeue", *options, "--format=%i|%K|%T|%r|%P|%j"), 6):
            job_id, element, state, why, queues, name = fields
            if not (batch := batches.get(name)) or not (element.isdigit() or batch.size == 1):
                continue
            index = int(element) if element.isdigit() else 1
            if state in _ENDED:
                ended = Listed(job_id, JobState.ENDED, _ending(batch, index, state, why))
                jobs.setdefault((name, index), ended)
            # With several partitions, the reason is that of only one of them.
            elif state == "PENDING" and _NEVER_STARTS.search(why) and "," not in queues:
                words = f"Slurm will never start the job ({why}): {queues} does not allow what it asks for"
                jobs[name, index] = Listed(job_id, JobState.STUCK, Ending(words, Failure.REFUSED))
            elif state == "PENDING" and "launch failed" in why.replace("_", " "):
                jobs[name, index] = Listed(job_id, JobState.STUCK, Ending(f"Slurm says: {why}"))
            else:
                jobs[name, index] = Listed(job_id, array=job_id.partition("_")[0])
        return jobs

    def cancel(self, ids: Collection[str]) -> None:
        self._run("scancel", "--quiet", *ids)

    def explain(self, batch: Batch, indices: Collection[int]) -> dict[int, Ending]:
        """Ask sacct about jobs that ended so long ago that squeue has forgotten them."""
        if not batch.ids:
            return {}
        endings, wanted = {}, {batch.ids[index - 1]: index for index in indices}
        options = ("--allocations", "--noheader", "--parsable2", "--format=JobID,State,JobName")
        with suppress(BackendError):
            answer = self._run("sacct", *options, f"--jobs={batch.ids[0].partition('_')[0]}", seconds=15)
            for job_id, words, name in _rows(answer, 3):
                state = words.partition(" ")[0]
                if name == batch.name and job_id in wanted and state in _ENDED:
                    endings[wanted[job_id]] = _ending(batch, wanted[job_id], state, "None")
        return endings

    def close(self) -> None:
        """Nothing is held open."""

    def _run(self, *words: str, seconds: float = 60) -> str:
        return run_command([*words], self._environment, seconds)


def _size(asked: Resources) -> list[str]:
    if not asked.span:
        memory = [f"--mem={asked.memory_mb}M"] if asked.memory_mb else []
        return ["--nodes=1", "--ntasks=1", f"--cpus-per-task={asked.cpus}", *memory]
    if found := refusal(asked.span, "slurm"):
        raise BackendError(": ".join(found))
    return slurm_options(asked)


def _rows(text: str, width: int) -> list[list[str]]:
    """Split lines into `width` fields at "|". The last field is a job's name, which may itself hold one."""
    return [row for line in text.splitlines() if len(row := line.split("|", width - 1)) == width]


def _ending(batch: Batch, index: int, state: str, why: str) -> Ending:
    words = f"Slurm says {state}" + ("" if why == "None" else f", {why}")
    if state == "TIMEOUT":
        return limit_ending(Failure.TIME, batch.resources, words)
    # Without control groups, only the job's log tells of a kill for memory.
    if state == "OUT_OF_MEMORY" or (
        state in ("FAILED", "CANCELLED") and _OVER_MEMORY.search(tail(JobFiles(batch.folder, index).log))
    ):
        return limit_ending(Failure.MEMORY, batch.resources, words)
    return Ending(words, killed=state != "COMPLETED")
