"""The Slurm back end: sbatch, squeue and scancel, and sacct where the site has it."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from schedulers.backends.base import (
    Backend,
    Batch,
    Ending,
    JobKey,
    JobState,
    Listed,
    Survey,
    limit_ending,
    users_of,
)
from schedulers.backends.commands import BackendError
from schedulers.backends.slurm.answers import ANSWERS, ENDED, STATES, state_of_pending
from schedulers.backends.slurm.request import GPUS, exported, rank_options
from schedulers.backends.slurm.survey import survey
from schedulers.backends.spelling import NO_RANKS, gpu_options
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError
from steps.attempt import Failure, RankRequest
from steps.job import JobFiles
from steps.run.logs import tail

_OVER_MEMORY = re.compile(r"Exceeded job memory limit|exceeded memory limit|oom[-_]kill")
# A user's own filters would hide jobs from the listing, and a login shell's variables would pass for the site's.
_NOT_FOR_COMMANDS = (
    "SQUEUE_",
    "SCANCEL_",
    "SACCT_",
    "SINFO_",
    "SBATCH_EXPORT",
    "SBATCH_GET_USER_ENV",
    "SBATCH_WAIT",
)


@dataclass(frozen=True)
class SlurmSettings:
    """The profile's `slurm` section."""

    account: Annotated[str | None, "To charge"] = None


class _Row(NamedTuple):
    """A line of squeue's."""

    id: str
    element: str
    state: str
    reason: str
    queues: str
    nodes: str
    name: str


class Slurm(Backend):
    """The `Backend` that runs Slurm's own commands. The id of a job on another cluster ends in `@CLUSTER`."""

    Settings = SlurmSettings
    programs = ("sbatch", "squeue", "scancel")
    answers = ANSWERS
    largest_array = 1000
    index_variable = "SLURM_ARRAY_TASK_ID"
    starts_clean = True

    def __init__(self, profile: Profile, settings: SlurmSettings, environment: Mapping[str, str]) -> None:
        kept = {name: value for name, value in environment.items() if not name.startswith(_NOT_FOR_COMMANDS)}
        super().__init__(profile, settings, kept)
        self._nodes, self._node_range = cache(self._find_nodes), cache(self._find_node_range)
        if (conf := environment.get("SLURM_CONF")) and not os.path.exists(conf):
            raise SchedulerError(f"SLURM_CONF names {conf}, which does not exist")
        try:
            self.run("sbatch", "--version")
        except BackendError as error:
            if "configuration" in str(error):
                raise SchedulerError(f"Slurm is not set up here: set SLURM_CONF ({error})") from error

    def submit(self, batch: Batch, script: str) -> Sequence[str]:
        script_path, exported_path = Path(batch.folder, "sbatch.sh"), Path(batch.folder, "exported")
        script_path.write_text(f"#!/bin/bash\n{script}\n")
        # Any use of --export but ALL makes Slurm run a login shell first, and upsets srun in the job.
        variables = "".join(f"{name}={value}\0" for name, value in exported(self.environment).items())
        exported_path.write_bytes(os.fsencode(variables))
        log = batch.folder.replace("%", "%%") + ("/%a.log" if batch.size > 1 else "/1.log")
        answer = self.run(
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
            str(script_path),
        )
        if not (found := re.search(r"^(\d+)(?:;(\S*))?$", answer, re.MULTILINE)):
            raise BackendError(f"sbatch printed no job id: {answer.strip()[:80]!r}")
        ids = [found[1]] if batch.size == 1 else [f"{found[1]}_{n + 1}" for n in range(batch.size)]
        return [_id_on(found[2], one) for one in ids]

    def _options(self, batch: Batch) -> Sequence[str]:
        asked = batch.resources
        size = {
            "nodes": 1,
            "ntasks": 1,
            "cpus-per-task": asked.cpus,
            "mem": asked.memory_mb and f"{asked.memory_mb}M",
        }
        values = {
            **({} if asked.span else size),
            "time": asked.seconds and f"{asked.seconds // 60}:{asked.seconds % 60:02}",
            "partition": asked.queue or self.profile.queue,
            "account": self.settings.account,
        }
        options = [*(rank_options(asked) if asked.span else ()), "--no-requeue", "--chdir=/"]
        options += [f"--{name}={value}" for name, value in values.items() if value]
        if batch.exclusive:
            options.append("--exclusive")
        if asked.hosts:
            options += self._any_of(",".join(asked.hosts), bool(asked.span))
        return [*options, *self.native_options(asked, gpu_options(asked, self.profile, *GPUS))]

    def _any_of(self, hosts: str, may_span: bool) -> Sequence[str]:
        """Return options that allow any of `hosts`. --nodelist would ask for all, so the others are excluded."""
        allowed = self._nodes(f"--nodes={hosts}") if may_span or set(hosts) & set(",[") else set()
        if not allowed:
            return [f"--nodelist={hosts}"]
        others = sorted(self._nodes() - allowed)
        return [f"--exclude={','.join(others)}"] if others else []

    def _find_nodes(self, *options: str) -> set[str]:
        return set(self.run("sinfo", "--all", "--noheader", "--Node", "--format=%N", *options).split())

    def _find_node_range(self, cluster: str, queue: str) -> range:
        """Return the numbers of nodes that a job in this partition could have, were none drained."""
        said = self.run(
            "sinfo", *_on(cluster), "--all", "--noheader", f"--partition={queue}", "--format=%s|%D"
        )
        if not (found := re.search(r"^(\d+)(?:-(\w+))?\|(\d+)$", said, re.MULTILINE)):
            return range(2**32)
        most = found[2] or found[1]
        return range(int(found[1]), min(int(found[3]), int(most if most.isdigit() else found[3])) + 1)

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        options = ("--all", "--array", "--noheader", "--states=all", f"--user={users_of(batches)}")
        jobs: dict[JobKey, Listed] = {}
        self.user_has_jobs = False
        for cluster in sorted(
            {cluster for batch in batches.values() for cluster in self._clusters_of(batch)}
        ):
            said = self.run("squeue", *_on(cluster), *options, "--format=%i|%K|%T|%r|%P|%D|%j")
            rows = [_Row(*fields) for fields in _split(said, len(_Row._fields))]
            self.user_has_jobs |= any(row.state not in ENDED for row in rows)
            runs_jobs = any(row.state != "PENDING" and row.state not in ENDED for row in rows)
            for row in rows:
                if (batch := batches.get(row.name)) and (row.element.isdigit() or batch.size == 1):
                    key = row.name, int(row.element) if row.element.isdigit() else 1
                    if row.state not in ENDED or key not in jobs:
                        jobs[key] = self._listed(row, batch, key[1], cluster, runs_jobs)
        return jobs

    def _clusters_of(self, batch: Batch) -> Sequence[str]:
        """Return the clusters on which a batch may be. An empty name is the one that squeue picks by itself."""
        return (
            [batch.ids[0].partition("@")[2]]
            if batch.ids
            else self.environment.get("SBATCH_CLUSTERS", "").split(",")
        )

    def _listed(self, row: _Row, batch: Batch, index: int, cluster: str, runs_jobs: bool) -> Listed:
        job_id, state, why = _id_on(cluster, row.id), STATES.get(row.state, JobState.RUNNING), row.reason
        if state is JobState.ENDED:
            return Listed(job_id, state, ending=_ending(batch, index, row.state, why))
        if row.state == "PENDING" and "launch failed" in why.replace("_", " "):
            return Listed(job_id, JobState.STUCK, ending=Ending(f"Slurm says: {why}"))
        if row.state == "PENDING":
            state = state_of_pending(why, runs_jobs)
        # With several partitions, the reason is that of only one of them.
        if "," in row.queues:
            state = JobState.HELD if state is JobState.STUCK else state
        elif state is JobState.STUCK or (
            why == "PartitionNodeLimit"
            and row.nodes.isdigit()
            and int(row.nodes) not in self._node_range(cluster, row.queues)
        ):
            words = f"Slurm will never start the job ({why}): {row.queues} does not allow what it asks for"
            return Listed(job_id, JobState.STUCK, ending=Ending(words, Failure.REFUSED))
        reason = row.state if why == "None" or state is JobState.SUSPENDED else why
        return Listed(job_id, state, reason, array=_id_on(cluster, row.id.partition("_")[0]))

    def cancel(self, ids: Collection[str]) -> None:
        by_cluster = defaultdict(list)
        for one in ids:
            number, _, cluster = one.partition("@")
            by_cluster[cluster].append(number)
        for cluster, numbers in by_cluster.items():
            self.run("scancel", *_on(cluster), "--quiet", *numbers)

    def explain(self, batch: Batch, indices: Collection[int]) -> dict[int, Ending]:
        """Ask sacct about jobs that ended so long ago that squeue has forgotten them."""
        if not batch.ids:
            return {}
        endings, wanted = {}, {batch.ids[index - 1].partition("@")[0]: index for index in indices}
        first, _, cluster = batch.ids[0].partition("@")
        options = ("--allocations", "--noheader", "--parsable2", "--format=JobID,State,JobName")
        with suppress(BackendError):
            answer = self.run(
                "sacct", *_on(cluster), *options, f"--jobs={first.partition('_')[0]}", seconds=15
            )
            for job_id, words, name in _split(answer, 3):
                state = words.partition(" ")[0]
                if name == batch.name and job_id in wanted and state in ENDED:
                    endings[wanted[job_id]] = _ending(batch, wanted[job_id], state, "None")
        return endings

    def survey(self) -> Survey:
        return survey(self.run)

    @classmethod
    def refuses_ranks(
        cls, span: RankRequest, settings: Any, environment: Mapping[str, str]
    ) -> tuple[str, str] | None:
        return None if span.ranks else NO_RANKS


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _id_on(cluster: str | None, number: str) -> str:
    return f"{number}@{cluster}" if cluster else number


def _split(text: str, width: int) -> list[list[str]]:
    """Split lines into `width` fields at "|". The last field is a job's name, which may itself hold one."""
    return [row for line in text.splitlines() if len(row := line.split("|", width - 1)) == width]


def _ending(batch: Batch, index: int, state: str, why: str) -> Ending:
    words = f"Slurm says {state}" + ("" if why == "None" else f", {why}")
    if state == "TIMEOUT":
        return limit_ending(Failure.TIME, batch.resources, words)
    if state == "PREEMPTED":
        return Ending(words, Failure.PREEMPTED)
    # Without control groups, only the job's log tells of a kill for memory.
    if state == "OUT_OF_MEMORY" or (
        state in ("FAILED", "CANCELLED") and _OVER_MEMORY.search(tail(JobFiles(batch.folder, index).log))
    ):
        return limit_ending(Failure.MEMORY, batch.resources, words)
    return Ending(words, killed=state != "COMPLETED")
