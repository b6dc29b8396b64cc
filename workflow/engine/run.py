"""A run from start to end: the lock, recovery, the loop that drives the state machine, and signals."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue

from schedulers.combined import Lane
from schedulers.protocol import Ended, Event, Notice, SchedulerError, Started
from workflow.engine.apply import Driver
from workflow.engine.forcing import Forcing
from workflow.engine.lanes import Lanes
from workflow.engine.notices import Undeclared
from workflow.engine.options import Observer, Options
from workflow.engine.provisioning import Provisioner
from workflow.engine.recovery import end_orphans, finished_meanwhile
from workflow.engine.reporter import Reporter
from workflow.engine.running import Flights
from workflow.engine.sharing import Sharing
from workflow.engine.withdrawal import of_another_each
from workflow.model.errors import Problem, counted, mistake, some
from workflow.model.software import Places
from workflow.model.targets import Targets
from workflow.model.task import State
from workflow.reuse.recording import Recorder
from workflow.reuse.surroundings import Surroundings
from workflow.reuse.sweep import sweep
from workflow.reuse.versions import Versions
from workflow.state.digests import Digests
from workflow.state.journal import Journal
from workflow.state.layout import Layout, shown
from workflow.state.lock import Lock, LockLost
from workflow.state.results import Results, check_ownership
from workflow.state.status import Report, ResultCounts
from workflow.yaml.pipeline import Pipeline

_TICK_SECONDS = 0.5
# Between two looks at the events, so that tasks start while a large resume is still being judged.
_ACTIONS_AT_A_TIME = 64
# Tasks that read each other's files without declaring them might never come to rest.
_MOST_CATCH_UPS = 3
_BACKLOG, _GATHERING_SECONDS = 100, 0.03


class Session:
    def __init__(self, pipeline: Pipeline, options: Options, observer: Observer) -> None:
        self.options, self.observer, self._pipeline = options, observer, pipeline
        self.layout, self.targets = Layout(options.results), Targets(options.targets)
        self.site = pipeline.site
        self._plan = pipeline.checked_plan(self.targets, options.force, options.cpus, options.results)
        self.reporter = Reporter(pipeline, self._plan, self.layout, observer)
        self._events: SimpleQueue[Event | Callable[[], None]] = SimpleQueue()
        self.is_stopping = self._is_interrupted = self._detaches = self._is_impatient = False
        self._next_tick = self._next_live = 0.0
        self.undeclared, self._versions = Undeclared(observer.notice), Versions()
        self._outdated: dict[str, list[str]] = {}

    def run(self) -> Report:
        with ExitStack() as undo:
            try:
                self._open(undo)
            except SchedulerError as error:
                raise mistake(str(error)) from None
            except OSError as error:
                remedy = (
                    "ask its owner for access" if isinstance(error, PermissionError) else "free some space"
                )
                raise mistake(_explain(error), hint=f"{remedy}, or choose another folder with -o") from None
            late: list[Problem] = []
            try:
                self._run_passes()
                late += self._late_problems()
                if not (self.is_stopping or self.reporter.has_faults):
                    self._forcing.release_unneeded()
                self._sweep()
                self.lanes.stop(detach=self._detaches)
                self.journal.close()
            except (OSError, LockLost) as error:
                self._detaches = True
                message = _explain(error) if isinstance(error, OSError) else str(error)
                late.append(
                    Problem(
                        message, hint="all that was recorded is kept: the same command goes on from there"
                    )
                )
                self.lanes.stop(detach=True)
            report = self.reporter.conclude(self._is_interrupted, late)
            with suppress(OSError, LockLost):
                self.lock.confirm()
                self.reporter.store()
            return report

    def _open(self, undo: ExitStack) -> None:
        layout, notify, post = self.layout, self.observer.notice, self._events.put
        check_ownership(layout, None, self._pipeline.name)
        self.lock = Lock(layout, notify)
        undo.callback(self.lock.release)
        self.lock.on_cancel = partial(post, partial(self._interrupt, detach=False))
        self.journal = Journal(layout)
        check_ownership(layout, self.journal, self._pipeline.name)
        undo.callback(self.journal.abandon)
        self.journal.open(self._pipeline.name)
        if self.journal.damaged:
            notify(
                f"warning: passed over {counted(self.journal.damaged, 'damaged line')} of {shown(layout.journal)}"
            )
        self.results = Results(layout, self.journal, self.lock.confirm, notify)
        self.digests = Digests(self.journal, layout, post)
        undo.callback(self.digests.close)
        self._recorder = self._new_recorder()
        self._recover()
        self._forcing = Forcing(self._plan, self.journal, self.options)
        self._forcing.discard_checkpoints(layout)
        os.makedirs(layout.attempt(self.lock.run))
        undo.callback(_remove_if_empty, layout.attempt(self.lock.run))
        self.sharing = Sharing(layout, self.journal, self.lock.run, post, notify)
        self.provisioner = Provisioner(Places(layout.own, self.site.store), post, notify)
        undo.callback(self.provisioner.close)
        self.lanes = Lanes(self._plan, self.site, self.options, layout, self.lock.run, post)
        self.flights = Flights(layout, self.journal, self.lanes, self.lock.run, self.observer)
        undo.enter_context(self._handling_signals())
        undo.callback(self.lanes.stop, detach=True)
        self.lanes.start()

    def _new_recorder(self) -> Recorder:
        return Recorder(
            Surroundings(self._plan, self.layout, self.journal, self.digests, self.site.store), self._versions
        )

    def _recover(self) -> None:
        if ended := end_orphans(self.layout, self.journal):
            self.observer.notice(f"ended the processes of {counted(ended, 'task')} that a dead run had left")
        finished = list(finished_meanwhile(self._recorder))
        for result, folder in finished:
            self.results.publish(result, folder)
            self.results.drop_superseded(result)
        if finished:
            self.observer.notice(
                f"adopted {counted(len(finished), 'task')} that finished while no wf was running"
            )
        outdated = of_another_each(self._plan, self.journal)
        for task in outdated:
            self.results.shelve(task)
            self.results.tidy(task)
        if outdated:
            self.observer.notice(
                f"moved {counted(len(outdated), 'result')} to {shown(self.layout.stale)}: `each` changed"
            )

    def _run_passes(self) -> None:
        self._driver = Driver(self, self._recorder, is_first=True)
        catch_ups = 0
        while True:
            self._drive()
            self._outdated = self._driver.outdated_meanwhile()
            behind = [task for task in self._outdated if self._driver.reads_results(task)]
            if self.is_stopping:
                break
            if self._driver.machine.needs_another_pass:
                why = "a temp output came out differently when it was remade, so its other users run again"
            elif behind and (catch_ups := catch_ups + 1) <= _MOST_CATCH_UPS:
                why = (
                    f"{some(behind, 3)} read results that have been made again since, without declaring them"
                )
            else:
                break
            self._driver.finish()
            self.observer.notice(why)
            self._plan = self._pipeline.fresh_plan()
            self._driver = Driver(self, self._new_recorder(), is_first=False)
        if not self.is_stopping:
            self._driver.machine.conclude()
            self._drive()
        self._driver.finish()

    def _drive(self) -> None:
        driver = self._driver
        while True:
            is_busy = True
            for _ in range(_ACTIONS_AT_A_TIME):
                if not (action := driver.machine.next_action()):
                    is_busy = False
                    break
                driver.act(action)
            self.flights.send()
            if not is_busy and not self._expects_events():
                return
            if time.monotonic() >= self._next_tick:
                self._tick()
            if not is_busy and self.flights.queued > _BACKLOG and not self.is_stopping:
                # The lanes have work enough, and events cost far less in a batch than one by one.
                time.sleep(_GATHERING_SECONDS)
            with suppress(Empty):
                event = self._events.get(block=not is_busy, timeout=_TICK_SECONDS)
                while True:
                    self._handle(event)
                    event = self._events.get_nowait()

    def _expects_events(self) -> bool:
        flights = self.flights.by_task.values()
        if self._detaches or self._is_impatient:
            return any(flight.lane is not Lane.CLUSTER for flight in flights)
        return bool(
            flights
            or (
                not self.is_stopping
                and (self._driver.parked or self.sharing.busy or self.provisioner.awaited)
            )
        )

    def _handle(self, event: Event | Callable[[], None]) -> None:
        if isinstance(event, Started):
            self._driver.started(event)
        elif isinstance(event, Ended):
            self._driver.ended(event)
        elif isinstance(event, Notice):
            self.observer.notice(event.text)
        else:
            event()

    def _tick(self) -> None:
        self.lock.confirm()
        self.journal.sync()
        if time.monotonic() >= self._next_live:
            self.reporter.set_live(self.flights.live_values())
            self._next_live = time.monotonic() + self.site.update_interval
        self.reporter.report.preparing = self.provisioner.progress.copy()
        self.reporter.update()
        self.reporter.store()
        self._next_tick = time.monotonic() + _TICK_SECONDS

    def on_failure(self) -> None:
        if self.options.fail_fast and not self.is_stopping:
            self._stop()

    def _interrupt(self, detach: bool) -> None:
        if self._is_interrupted and detach:
            return
        self._is_impatient = self._is_interrupted
        self._is_interrupted, self._detaches = True, detach and not self.is_stopping
        has_jobs = any(flight.lane is Lane.CLUSTER for flight in self.flights.by_task.values())
        if self._detaches and has_jobs:
            self.observer.notice("stopping: cluster jobs go on, and the same command adopts them")
        else:
            self.observer.notice(
                "stopping at once" if self._is_impatient else "stopping: ending the tasks that run"
            )
        self._stop()

    def _stop(self) -> None:
        self.is_stopping = True
        self._driver.machine.halt()
        self.flights.send()
        self.lanes.scheduler.cancel_local() if self._detaches else self.lanes.scheduler.cancel()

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
        waiting = {task.name for task in self._driver.verdicts}
        found = sweep(self._plan, self.journal, waiting | self._outdated.keys())
        counts = (len(names) for names in (found.current, found.outdated, found.unchecked, found.dropped))
        self.reporter.report.results = ResultCounts(*counts)
        notify = self.observer.notice
        if found.outdated:
            why = [
                f"{task} ({self._outdated[task][0]})" if task in self._outdated else task
                for task in found.outdated
            ]
            notify(
                f"warning: {counted(len(why), 'outdated result')} will be made again by the next run: {some(why, 3)}"
            )
        if found.unchecked:
            notify(
                f"this run did not check {counted(len(found.unchecked), 'result')}, which may be outdated: "
                f"{some(found.unchecked, 3)}"
            )
        if found.dropped:
            notify(f"the pipeline no longer makes {some(found.dropped, 3)}: `wf clean` frees such results")

    def _late_problems(self) -> list[Problem]:
        """Mistakes that show only once every table has been written."""
        if self.is_stopping or self.reporter.report.failures:
            return []
        plan = self._plan
        complete = [
            table
            for table in plan.catalog.written
            if not self.targets and all(task.state is State.DONE for task in table.writer.tasks.values())
        ]
        found = [*plan.catalog.check_whole(complete), *self.targets.unknown(plan, has_run=True)]
        return found + ([] if self.targets else list(Targets(self.options.force).unknown(plan, has_run=True)))


def _explain(error: OSError) -> str:
    where = f" {shown(os.fsdecode(error.filename))}" if error.filename else " its results"
    return f"cannot write{where}: {error.strerror or error}"


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)
