"""One `wf run` from start to end: its passes, the loop that handles events, and signals."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from schedulers.combined import Lane
from schedulers.counts import TaskStatus
from schedulers.protocol import Ended, Event, Notice, SchedulerError, Started
from steps.files import write_atomically
from workflow.engine.apply import Pass
from workflow.engine.hashing import HASHING
from workflow.engine.options import Observer, Options
from workflow.engine.publishing import Publisher, check_destination
from workflow.engine.services import Services
from workflow.model.errors import PipelineError, Problem, abbreviate, plural, user_error
from workflow.model.frontend import Frontend, check_before_run
from workflow.model.targets import Targets
from workflow.model.task import Pending
from workflow.model.units import show_memory
from workflow.reuse.sweep import sweep, warning_of_lost_records
from workflow.state.layout import display_path
from workflow.state.lock import LockLost
from workflow.state.remedies import remedy_for
from workflow.state.status import Report, ResultCounts

_TICK_SECONDS = 0.5
# Between two looks at the events, so that tasks start while a large resume is still being judged.
_ACTIONS_AT_A_TIME = 64
# Tasks that read each other's files without declaring them might never come to rest.
_MOST_CATCH_UPS = 3
_BACKLOG, _GATHERING_SECONDS = 100, 0.03
# How long a pass waits to learn whether a generator is needed, before it starts it in case it is.
PATIENCE_SECONDS = 0.4


class Run:
    """Runs a pipeline once. One thread handles every event, so no state needs a lock."""

    def __init__(self, frontend: Frontend, options: Options, observer: Observer) -> None:
        check_before_run(frontend, options.targets_in(frontend), options.force, options.cpus, options.results)
        check_destination(frontend, options)
        self._frontend, self._services, self._observer = (
            frontend,
            Services(frontend, options, observer),
            observer,
        )
        self._reporter = self._services.reporter
        self._events: SimpleQueue[Event | Callable[[], None]] = SimpleQueue()
        self._is_interrupted = self._detaches = self._is_impatient = False
        self._next_tick = self._next_live = 0.0
        self._outdated: dict[str, list[str]] = {}

    def run(self) -> Report:
        """Run all that is needed, and return the report. Raises `PipelineError` if the results folder cannot be used."""
        with ExitStack() as undo:
            try:
                self._open(undo)
            except SchedulerError as error:
                raise user_error(str(error)) from None
            except OSError as error:
                remedies = filter(None, [remedy_for(error), "choose another folder with -o"])
                raise user_error(_explain(error), hint="; or ".join(remedies)) from None
            late: list[Problem] = []
            try:
                self._run_passes()
                late += self._late_problems()
                self._reporter.name_left_out(self._pass.graph.left_out)
                is_sound = not (self._services.is_stopping or self._reporter.has_faults)
                if is_sound and not self._reporter.tolerated:
                    self._services.forcing.release_unneeded()
                self._sweep()
                publisher = Publisher(self._services, self._frontend, self._outdated)
                if is_sound and not late:
                    late += self._write_summary()
                if is_sound and not late:
                    late += publisher.publish(self._is_told_to_stop)
                else:
                    publisher.warn_if_outdated()
                self._services.lanes.stop(detach=self._detaches)
                self._services.journal.close()
                self._services.layout.storage.confirm(at_once=True)
            except (OSError, LockLost) as error:
                self._detaches = True
                message = _explain(error) if isinstance(error, OSError) else str(error)
                remedy = remedy_for(error) if isinstance(error, OSError) else None
                kept = "all that was recorded is kept: the same command goes on from there"
                late.append(Problem(message, hint=f"{remedy}; {kept}" if remedy else kept))
                self._services.lanes.stop(detach=True)
            report = self._reporter.conclude(self._is_interrupted, late)
            with suppress(OSError, LockLost):
                self._services.lock.confirm()
                self._reporter.store()
            with suppress(OSError):
                self._services.history.close(report.state, report.seconds, report.totals)
            return report

    def _open(self, undo: ExitStack) -> None:
        post = self._events.put
        self._services.open(post, partial(post, partial(self._interrupt, detach=False)), undo)
        if self._frontend.summary_file:
            Path(self._services.layout.results, self._frontend.summary_file).unlink(missing_ok=True)
            self._services.layout.storage.write_summary(self._frontend.summary_file, None)
        undo.enter_context(self._handling_signals())
        undo.callback(self._services.lanes.stop, detach=True)
        self._services.lanes.start()

    def _run_passes(self) -> None:
        """Go through the pipeline, and again whenever something changed under tasks that were already done."""
        self._pass = self._new_pass(is_first=True)
        catch_ups = 0
        while True:
            self._drive()
            self._outdated = self._pass.settler.outdated_meanwhile()
            behind = [task for task in self._outdated if self._pass.settler.reads_results(task)]
            if self._services.is_stopping:
                break
            if self._pass.graph.needs_another_pass:
                why = "a temp output came out differently when it was remade, so its other users run again"
            elif behind and (catch_ups := catch_ups + 1) <= _MOST_CATCH_UPS:
                why = f"{abbreviate(behind, 3)} read results that have been made again since, without declaring them"
            else:
                break
            self._pass.finish()
            self._observer.notice(why)
            self._frontend = self._frontend.again()
            self._pass = self._new_pass(is_first=False)
        if not self._services.is_stopping:
            self._pass.graph.conclude()
            self._drive()
        self._pass.finish()

    def _new_pass(self, is_first: bool) -> Pass:
        return Pass(self._services, self._frontend, self._on_failure, is_first)

    def _drive(self) -> None:
        """Carry out the task graph's actions and handle events, until this pass has nothing left to wait for."""
        current_pass, began = self._pass, time.monotonic()
        while True:
            is_busy = True
            for _ in range(_ACTIONS_AT_A_TIME):
                if not (action := current_pass.graph.next_action()):
                    is_busy = False
                    break
                current_pass.act(action)
            if (
                not is_busy
                and self._services.running.by_task
                and time.monotonic() >= began + PATIENCE_SECONDS
            ):
                is_busy = current_pass.look_ahead()
            if not is_busy:
                self._services.running.release_held()
            self._services.running.send()
            if not is_busy and not self._expects_events():
                return
            if time.monotonic() >= self._next_tick:
                self._tick()
            if not is_busy and self._services.running.queued > _BACKLOG and not self._services.is_stopping:
                # The lanes have work enough, and events cost far less in a batch than one by one.
                time.sleep(_GATHERING_SECONDS)
            with suppress(Empty):
                event = self._events.get(block=not is_busy, timeout=_TICK_SECONDS)
                while True:
                    self._handle(event)
                    event = self._events.get_nowait()

    def _is_told_to_stop(self) -> bool:
        while not self._events.empty():
            self._handle(self._events.get_nowait())
        return self._services.is_stopping

    def _expects_events(self) -> bool:
        running = self._services.running.by_task.values()
        if self._detaches or self._is_impatient:
            return any(running_task.lane is not Lane.CLUSTER for running_task in running)
        return bool(
            running
            or (
                not self._services.is_stopping
                and (self._pass.parked or self._services.sharing.busy or self._services.provisioner.awaited)
            )
        )

    def _handle(self, event: Event | Callable[[], None]) -> None:
        if isinstance(event, Started | Ended) and event.attempt.step == HASHING:
            if isinstance(event, Ended):
                self._services.hashing.ended(event.attempt, event.outcome)
        elif isinstance(event, Started):
            self._pass.endings.started(event)
        elif isinstance(event, Ended):
            self._pass.endings.ended(event)
        elif isinstance(event, Notice):
            self._observer.notice(event.text)
        else:
            event()

    def _tick(self) -> None:
        self._services.lock.confirm()
        self._services.journal.sync()
        self._services.history.flush()
        if time.monotonic() >= self._next_live:
            self._reporter.set_live(self._services.running.live_values())
            self._next_live = time.monotonic() + self._frontend.site.update_interval
        self._reporter.report.waiting = [*self._services.running.waiting()]
        self._reporter.report.preparing = self._services.provisioner.progress.copy()
        if sizes := self._services.digests.left_to_read:
            self._reporter.report.preparing["hashing"] = (
                f"{plural(len(sizes), 'input')}, {show_memory(sum(sizes) / 2**20)}"
            )
        self._reporter.update()
        self._reporter.store()
        self._next_tick = time.monotonic() + _TICK_SECONDS

    def _on_failure(self) -> None:
        if self._services.options.fail_fast and not self._services.is_stopping:
            self._stop()

    def _interrupt(self, detach: bool) -> None:
        if self._is_interrupted and detach:
            return
        self._is_impatient = self._is_interrupted
        if self._is_impatient:
            self._services.layout.storage.hurry()
        self._is_interrupted, self._detaches = True, detach and not self._services.is_stopping
        has_jobs = any(
            running_task.lane is Lane.CLUSTER for running_task in self._services.running.by_task.values()
        )
        if self._detaches and has_jobs:
            self._observer.notice("stopping: cluster jobs go on, and the same command adopts them")
        else:
            self._observer.notice(
                "stopping at once" if self._is_impatient else "stopping: ending the tasks that run"
            )
        self._stop()

    def _stop(self) -> None:
        self._services.is_stopping = True
        self._pass.graph.halt()
        self._pass.endings.stop()
        for task in self._services.running.drop_held():
            self._reporter.task_counts.record(task.step.name, task.name, TaskStatus.CANCELLED)
        self._services.running.send()
        if self._detaches:
            self._services.lanes.scheduler.cancel_local()
        else:
            self._services.lanes.scheduler.cancel()

    @contextmanager
    def _handling_signals(self) -> Iterator[None]:
        def handle(number: int, _: object) -> None:
            self._events.put(partial(self._interrupt, detach=number != signal.SIGINT))

        numbers = [signal.SIGINT, signal.SIGTERM]
        # Under nohup a hang-up means nothing.
        numbers += [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
        is_main = threading.current_thread() is threading.main_thread()
        earlier = {number: signal.signal(number, handle) for number in numbers if is_main}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _sweep(self) -> None:
        """Say which of the results in place are not known to be current."""
        waiting = {task.name for task in self._pass.verdicts}
        found = sweep(
            self._frontend,
            self._services.journal,
            waiting | self._outdated.keys(),
            self._pass.graph.unsettled(),
        )
        self._reporter.report.results = ResultCounts(
            **{label: len(names) for label, names in vars(found).items()}
        )
        if self._services.found.lost or any(step.takes_values_from for step in self._frontend.steps.values()):
            self._services.found.let_go(
                set(found.current) if self._pass.targets or self._services.is_stopping else None
            )
            self._services.found.note(self._frontend)
        notify = self._observer.notice
        if kept := [f"{task} ({why[0]})" for task, why in self._pass.kept_despite.items()]:
            notify(
                f"warning: kept {plural(len(kept), 'frozen result')} that would have been made again: {abbreviate(kept, 3)}"
            )
        if sizes := self._services.digests.left_to_read:
            notify(
                f"warning: {plural(len(sizes), 'input')} not hashed yet. Touching or copying any before the next run "
                "has hashed it makes the tasks that it fed run again"
            )
        forced = Targets(self._services.options.force)
        if spared := [*filter(forced.covers_name, found.frozen)]:
            notify(f"warning: --force does not apply to frozen results: {abbreviate(spared, 3)}")
        if found.outdated:
            why = [
                f"{task} ({self._outdated[task][0]})" if task in self._outdated else task
                for task in found.outdated
            ]
            notify(
                f"warning: {plural(len(why), 'outdated result')} will be made again by the next run: {abbreviate(why, 3)}"
            )
        if found.unchecked:
            notify(
                f"this run did not check {plural(len(found.unchecked), 'result')}, which may be outdated: "
                f"{abbreviate(found.unchecked, 3)}"
            )
        if found.dropped:
            notify(
                f"the pipeline no longer makes {abbreviate(found.dropped, 3)}: `wf clean` frees such results"
            )
        if warning := warning_of_lost_records(self._services.layout, self._services.journal):
            notify(warning)

    def _write_summary(self) -> Sequence[Problem]:
        """Write the front end's file of outputs, unless the targets have left some of them unknown."""
        results = self._services.layout.results
        try:
            files = self._frontend.summary(results)
        except Pending:
            self._observer.notice(f"a run with no targets writes {self._frontend.summary_file}")
            return ()
        except PipelineError as error:
            return error.problems
        self._services.journal.flush()
        for name, content in files.items():
            self._services.layout.storage.write_summary(name, content)
            os.makedirs(os.path.dirname(f"{results}/{name}"), exist_ok=True)
            write_atomically(f"{results}/{name}", content)
        if files:
            self._observer.notice(
                f"the outputs are in {display_path(f'{results}/{self._frontend.summary_file}')}"
            )
        return ()

    def _late_problems(self) -> list[Problem]:
        """Return the errors that show only once every table has been written."""
        if self._services.is_stopping or self._reporter.has_faults:
            return []
        steps, targets = self._frontend.steps, self._pass.targets
        if self._reporter.tolerated:
            # A target may be among the rows that were not written.
            return [] if targets else list(self._frontend.final_problems())
        if targets:
            return list(targets.unknown(steps, (), has_run=True))
        return [
            *self._frontend.final_problems(),
            *Targets(self._services.options.force).unknown(steps, (), has_run=True),
        ]


def _explain(error: OSError) -> str:
    where = f" {display_path(os.fsdecode(error.filename))}" if error.filename else " its results"
    is_unreadable = (
        error.filename and os.path.exists(error.filename) and not os.access(error.filename, os.R_OK)
    )
    return f"cannot {'read' if is_unreadable else 'write'}{where}: {error.strerror or error}"
