"""One results folder, its commands, and the oracles that follow each.

1. What a run calls current is what a fresh run would give, and it reports every other folder. After an
   untroubled run, all that was wanted is current.
2. What an untroubled run does lies between its plan's `run`, and that with `maybe` and the steps that await a
   table. A second run does nothing.
3. A run that succeeds, with or without tolerated failures, publishes what is current. Any other changes nothing there.
4. No command runs a frozen task or changes its files, and what follows it is what a fresh run would make of them.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pytest

import workflow
from simulation.design import SPLIT, TOOL, VARIABLE, covers, put, step_of, text_at
from simulation.jobs import MALFORMED
from simulation.lanes import Crash, Lanes
from simulation.ledger import Ledger
from simulation.model import Forces, Model, require
from workflow.engine import clean as cleaning
from workflow.engine import freezing, run, services
from workflow.engine.options import Observer, Options
from workflow.engine.plan import Previewer
from workflow.model.targets import Targets
from workflow.state.layout import Layout

_NOTICES = {"outdated": "outdated result", "unchecked": "did not check", "dropped": "no longer makes"}


@dataclass(frozen=True)
class Trouble:
    # How likely a job is to fail or be lost.
    failures: float = 0.0
    # How many journal writes, renames and deletions the controller lives for.
    fuse: int | None = None
    # "cancel" as for Ctrl-C, or "detach" as for a hang-up.
    signal: str = ""
    # How likely that is to come, whenever the controller waits.
    haste: float = 0.15


CALM = Trouble()


class Listener(Observer):
    def __init__(self, log):
        self.ran, self.notices, self._log = set(), [], log
        self.sweep = None

    def notice(self, text):
        self.notices.append(text)
        self._log(f"    {text}")

    def submitted(self, task, lane, reasons):
        self.ran.add(task)
        self._log(f"    {task} runs: {reasons}")

    def ended(self, task, outcome):
        self._log(f"    {task} ended: {outcome.failure or 'ok'}")


class Project:
    def __init__(self, site, name, design, has_cluster):
        self.site, self.folder, self.design = site, site.folder / name, design
        self.results = self.folder / "results"
        self.layout = Layout(self.results)
        self.lanes, self.ledger, self.forces = Lanes(self, has_cluster), Ledger(self), Forces()
        self._notices = []
        # The files of each frozen result, and the inputs that have been archived.
        self.frozen, self.archived = {}, set()
        for below in ("data", "elsewhere", "one/bin", "two/bin"):
            (self.folder / below).mkdir(parents=True)
        self.write()

    def effect_of(self, task):
        return self.folder / "elsewhere" / task.replace("/", "-")

    def write(self, touches=False):
        for name, text in self.design.files(self.site.reference).items():
            if name not in self.archived and (touches or text_at(self.folder / name) != text):
                put(self.folder / name, text)
                if name.endswith(TOOL):
                    (self.folder / name).chmod(0o755)
        self.ledger.edited()

    def folders(self):
        """The tasks that have a folder in the results."""
        found = set()
        for folder, below, files in os.walk(self.results):
            below[:] = [name for name in below if name != ".wf"]
            found.update([os.path.relpath(folder, self.results)] if files else ())
        return found

    def _load(self, monkeypatch):
        design = self.design
        monkeypatch.setenv("PATH", ":".join(f"{self.folder}/{home}/bin" for home in design.path))
        monkeypatch.setenv(VARIABLE, design.variable or "")
        if design.variable is None:
            monkeypatch.delenv(VARIABLE)
        for module in (services, cleaning):
            monkeypatch.setattr(module, "end_orphans", lambda *_: 0)
        profiles = filter(None, [self.site.profile, self.folder / "steps.yaml"])
        return workflow.load(
            self.folder / "p.yaml",
            params_file=self.folder / "set.yaml",
            profile=profiles,
            results=self.results,
        )

    def _tree(self):
        files = (path for path in (self.folder / "published").rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder / "published")): path.read_text() for path in files}

    def _has_malformed_sheet(self):
        """From a job that no controller saw to its end. The next run reports it, and the one after mends it."""
        places = (f"{SPLIT}/*", ".wf/attempts/*/*/work", f".wf/stale/{SPLIT}/*")
        return any(
            text_at(path) == MALFORMED for one in places for path in self.results.glob(f"{one}/sheet.csv")
        )

    def _is_excused(self, error):
        is_held_back = self.frozen and re.search("is frozen|its frozen results|has been archived", str(error))
        return is_held_back or (self._has_malformed_sheet() and "sheet.csv" in str(error))

    def _files_of(self, task):
        return {path.name: path.read_text() for path in (self.results / task).iterdir() if path.is_file()}

    def check_frozen(self):
        for task, files in self.frozen.items():
            require(
                (self.results / task).is_dir() and self._files_of(task) == files,
                f"{task} was frozen, and has changed",
            )

    def freeze(self, target, archives):
        with pytest.MonkeyPatch.context() as monkeypatch:
            try:
                found = freezing.freeze(
                    self._load(monkeypatch).frontend(), self.layout, Targets([target]), False, print
                )
            except workflow.PipelineError as error:
                require("there is no task" in str(error), f"freeze failed: {error}")
                return
        self.site.log(f"freeze {target}: {found}")
        if not found.refused:
            self.frozen |= {task: self._files_of(task) for task in found.frozen}
            for path in found.archivable if archives else ():
                self.archived.add(name := os.path.relpath(path, self.folder))
                put(self.folder / name, None)
                put(self.folder / f"{name}.index", None)
                self.archived.add(f"{name}.index")

    def unfreeze(self):
        if self.frozen:
            self.site.log("unfreeze")
            thawed = freezing.unfreeze(None, self.layout, Targets(self.frozen), False, True, print)
            require(sorted(thawed) == sorted(self.frozen), f"it unfroze {thawed}")
            # A force passes over what is frozen.
            for task in thawed:
                self.forces.spare(task)
            self.frozen, self.archived = {}, set()
            self.write()

    def clean(self, fuse):
        self.site.log(f"{self.folder.name}: clean, fuse {fuse}")
        with pytest.MonkeyPatch.context() as monkeypatch, suppress(Crash):
            pipeline = self._load(monkeypatch)
            try:
                with self.site.fuse.set(fuse):
                    cleaning.clean(
                        pipeline.frontend(), self.layout, cleaning.Choice(), False, self._notices.append
                    )
            except workflow.PipelineError as error:
                require(self._is_excused(error), f"clean failed: {error}")
        self.check_frozen()

    def run(self, trouble=CALM, **options):
        """The tasks that ran, or None unless it succeeded."""
        self.site.log(f"{self.folder.name}: run {options} {trouble}")
        options = Options(str(self.results), publish=str(self.folder / "published"), **options)
        tree = self._tree()
        if options.force:
            self.site.epoch += 1
            self.ledger.forget(options.force)
        if options.unforce:
            self.forces.unforce()
        self.ledger.run_begins()
        listener, plan = Listener(self.site.log), None
        with pytest.MonkeyPatch.context() as monkeypatch:
            pipeline = self._load(monkeypatch)
            if trouble == CALM:
                plan = self._plan(pipeline, options)
            report = self._drive(monkeypatch, pipeline, options, trouble, listener)
        self._notices += listener.notices
        self.check_frozen()
        require(listener.ran.isdisjoint(self.frozen), "a frozen task ran")
        if report or self.lanes.has_submitted:
            self.forces.force(self._forced(options, listener.ran), self.site.epoch)
        if report:
            self._check_report(report, listener, trouble)
        has_succeeded = report and report.state == "succeeded"
        if report and report.state in ("succeeded", "partial"):
            self._check_wanted(options, listener, report)
        elif report:
            require(self._tree() == tree, "a run that failed changed the published tree")
        if has_succeeded and plan:
            _check_bounds(plan, listener.ran)
        self.lanes.go_on_unwatched()
        return listener.ran if has_succeeded else None

    def settle(self):
        """A full run, and a second that must find nothing to do. What a dead run left may fail one or two."""
        if self.frozen and not any(self.run() is not None for _ in range(3)):
            self.unfreeze()
        require(any(self.run() is not None for _ in range(3)), "no full run succeeds")
        again, allowed = self.run(), Model(self).steps_that_follow_always()
        require(again is not None, "a second run failed")
        require(all(step_of(task) in allowed for task in again), f"a second run did {sorted(again)}")

    def _plan(self, pipeline, options):
        try:
            return Previewer(pipeline.frontend(), options).preview()
        except workflow.PipelineError as error:
            require(self._is_excused(error), f"the plan failed: {error}")
            return None

    def _drive(self, monkeypatch, pipeline, options, trouble, listener):
        def sweep(*arguments, real=run.sweep):
            listener.sweep = real(*arguments)
            return listener.sweep

        monkeypatch.setattr(run, "sweep", sweep)
        self.lanes.attach(monkeypatch, trouble)
        controller = run.Run(pipeline.frontend(), options, listener)
        if trouble.signal:
            self.lanes.interrupt = partial(controller._interrupt, detach=trouble.signal == "detach")
        try:
            with self.site.fuse.set(trouble.fuse):
                return controller.run()
        except Crash:
            self.site.log("    crashed")
        except workflow.PipelineError as error:
            require(self.frozen and self._is_excused(error), f"the run was refused: {error}")
        return None

    def _forced(self, options, ran):
        """The tasks that a force is sure to reach, however soon its run ends."""
        design = self.design
        tasks = [task for name in design.steps for task in design.tasks(name)]
        if options.targets:
            tasks = [task for task in tasks if covers(options.targets, task)]
        else:
            # The store owes nothing to a task that the pipeline did not have at the time.
            tasks += [task for task in self.ledger.latest if not self.site.profile]
        return [task for task in (*tasks, *ran) if covers(options.force, task)]

    def _check_report(self, report, listener, trouble):
        require(all(map(self._is_excused, report.errors)), f"the run reports {report.errors}")
        for failure in report.failures if not trouble.failures else ():
            is_left_over = failure.task in self.lanes.inherited_failures or self._is_excused(failure.message)
            require(is_left_over, f"{failure.task} failed: {failure.message}")
        for failure in report.failures:
            may_be = self.design.steps[step_of(failure.task)].skips and failure.kind in ("command", "table")
            require(may_be or not failure.tolerated, f"the failure of {failure.task} was tolerated")
        if report.state != "interrupted":
            totals = report.totals
            require(totals["submitted"] == totals["done"] and not totals["running"], f"it counts {totals}")
        labels = vars(listener.sweep)
        for label, tasks in labels.items():
            require(getattr(report.results, label) == len(tasks), f"the count of {label} results is wrong")
            if tasks and label in _NOTICES:
                require(any(_NOTICES[label] in text for text in listener.notices), f"no word of {tasks}")
        require(set(listener.sweep.frozen) == set(self.frozen), f"it calls {listener.sweep.frozen} frozen")
        for task in self.folders().difference(*labels.values()):
            told = (text for text in self._notices if "no record of" in text)
            require(
                any(f"results/{task}," in text for text in told), f"{task} is neither current nor reported"
            )
        model = Model(self, _tolerated(report))
        for task in listener.sweep.current:
            model.check(task)
            self.forces.carried_out(task)

    def _check_wanted(self, options, listener, report):
        model, is_whole = Model(self, _tolerated(report)), not (options.targets or options.where)
        for fate, tasks in (("skipped", report.skipped), ("removed", report.removed)):
            require(all(model.fate(task) == fate for task in tasks), f"not all of {tasks} are {fate}")
            require(
                self.folders().isdisjoint(set(tasks) - set(self.frozen)),
                f"a result of {tasks} is still in place",
            )
        for task in model.wanted(options.targets, options.where and options.where.split("'")[1]):
            model.check(task)
        require(
            not (others := model.outputs.keys() - listener.sweep.current - self.frozen.keys()),
            f"{others} are not called current",
        )
        spared = [
            task
            for task in model.outputs
            if covers(options.force, task) and task not in {*listener.ran, *self.frozen}
        ]
        require(not spared, f"the force spared {spared}")
        model.check_published(self._tree(), is_whole)
        if is_whole and report.state == "succeeded":
            model.check_temp_outputs_are_gone()


def _tolerated(report):
    return [failure.task for failure in report.failures if failure.tolerated]


def _check_bounds(plan, ran):
    sure = {task for step in plan.steps.values() for task in step.run}
    possible = {task for step in plan.steps.values() for task in step.maybe}
    awaiting = {name for name, step in plan.steps.items() if step.awaits}
    require(sure <= ran, f"the plan said that {sorted(sure - ran)} would run")
    unforeseen = [task for task in ran - sure - possible if step_of(task) not in awaiting]
    require(not unforeseen, f"the plan did not foresee {sorted(unforeseen)}")
