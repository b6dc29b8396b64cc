"""What a run is asked to do, and who is told how it goes."""

from dataclasses import dataclass

from steps.attempt import Outcome
from workflow.model.errors import Problem
from workflow.model.frontend import Frontend
from workflow.model.targets import Targets
from workflow.state.status import Report


@dataclass(frozen=True)
class Options:
    """The options of `wf run` and `wf plan`."""

    results: str = "results"
    targets: tuple[str, ...] = ()
    force: tuple[str, ...] = ()
    cpus: int | None = None
    memory_mb: int | None = None
    fail_fast: bool = False
    unforce: bool = False
    where: str | None = None
    publish: str = "published"
    allow_missing: bool = False
    # The words that were typed, for the history.
    command: tuple[str, ...] = ()

    def targets_in(self, frontend: Frontend) -> Targets:
        return Targets(self.targets, None if self.where is None else frontend.selector(self.where))


class Observer:
    """Is told how a run goes. This base ignores it all. Every call comes from the thread that runs the pipeline."""

    def notice(self, text: str) -> None: ...

    def problem(self, problem: Problem) -> None: ...

    def submitted(self, task: str, lane: str, reasons: list[str]) -> None: ...

    def ended(self, task: str, outcome: Outcome) -> None: ...

    def progress(self, report: Report) -> None: ...
