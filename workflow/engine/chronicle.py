"""Noting a run and its attempts in the history."""

import os
import socket
import time
from collections.abc import Iterable

from steps.attempt import Outcome
from steps.files import storable
from steps.processes import own_user
from workflow.engine.options import Options
from workflow.model import VERSION
from workflow.model.addresses import without_secrets
from workflow.model.frontend import Frontend
from workflow.model.manifest import key_in
from workflow.model.records import Grant, Result, UsedKind
from workflow.state.history import AttemptRecord, Request, RunLog, RunRecord, keep_texts, run_numbers
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.status import without_secret_params


class Chronicle(RunLog):
    """A run's log, which is given what the engine knows and works out the rest."""

    def __init__(
        self, frontend: Frontend, options: Options, layout: Layout, journal: Journal, run: str
    ) -> None:
        self._journal = journal
        self._versions: dict[str, list[str]] = {}
        invocation = frontend.invocation(layout.results)
        profiles = (
            invocation.from_anywhere(invocation.typed_in(layout.results)).profiles if invocation else []
        )
        record = RunRecord(
            max(run_numbers(layout), default=0) + 1,
            own_user(),
            socket.gethostname(),
            round(time.time(), 3),
            [storable(without_secrets(word)) for word in options.command],
            Request(
                [*options.targets],
                options.where,
                options.cpus,
                options.memory_mb,
                options.fail_fast,
                options.publish,
            ),
            invocation and without_secret_params(invocation),
            {param.name: storable(without_secrets(param.value)) for param in frontend.params},
            keep_texts(layout, frontend.files, profiles, frontend.folder),
            VERSION,
            run,
        )
        super().__init__(layout, record)

    def succeeded(self, result: Result, job: str) -> None:
        versions = dict.fromkeys(text for one in result.seen or () for text in self._versions_in(one))
        self.add(success_of(result, ", ".join(versions), job))

    def failed(
        self, task: str, attempt: str, key: dict[str, str], outcome: Outcome, grant: Grant | None
    ) -> None:
        self.add(
            AttemptRecord(
                task, attempt, str(outcome.failure), key, outcome.usage, grant, outcome.host, outcome.job
            )
        )

    def _versions_in(self, seen: str) -> list[str]:
        if seen not in self._versions:
            self._versions[seen] = versions_in(self._journal, [seen])
        return self._versions[seen]


def success_of(result: Result, versions: str, job: str = "") -> AttemptRecord:
    key = key_in(result)
    return AttemptRecord(
        result.task, result.attempt, "succeeded", key, result.usage, result.grant, result.host, job, versions
    )


def versions_in(journal: Journal, seen: Iterable[str]) -> list[str]:
    """Return the software among some used things, each with its version, but for a conda environment's many packages."""
    return [
        f"{os.path.basename(used.name) if used.kind is UsedKind.PROGRAM else used.name} {used.version}".strip()
        for used in journal.used_by(seen)
        if (used.version and not used.name.startswith("conda package ")) or used.name.startswith("module ")
    ]
