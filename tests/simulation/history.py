"""The order of events for a seed."""

import math
import random
import shutil
import tempfile
from copy import deepcopy
from functools import partial, partialmethod
from pathlib import Path

import pytest

from simulation.design import BY_SAMPLE, Design, Leanings, put
from simulation.lanes import Fuse
from simulation.model import Forces, require
from simulation.project import CALM, Project, Trouble
from steps.attempt import RECORD
from workflow.engine import run
from workflow.reuse.decision import Use
from workflow.reuse.unchanged import Unchanged
from workflow.state import digests


class Site:
    """What the projects have in common."""

    def __init__(self, chance, folder, fuse, log, has_store):
        self.chance, self.folder, self.fuse, self.log = chance, folder, fuse, log
        self.reference = folder / "reference.txt"
        put(self.reference, "0")
        # What wf cannot see: an influence that changes before each force, and what `always` steps ask for.
        self.epoch = self.news = 0
        self.profile = None
        if has_store:
            self.profile = folder / "site.yaml"
            self.profile.write_text("store: store\n")


class History:
    def __init__(self, site, freezes):
        self._site, self._chance, self._freezes = site, site.chance, freezes
        self._leanings = Leanings(site.chance)
        if site.profile and site.chance.random() < 0.5:
            # Only some generators are shared, so the store would otherwise be of use too seldom.
            self._leanings.update(generator=3, name=3, temp=0.5, after=0.3, rename_step=4, spoil_result=3)
        design = Design(site.chance, self._leanings)
        self._project = Project(site, "project", design, has_cluster=site.chance.random() < 0.6)
        self._earlier, self._neighbours = [], 0
        self._log_design(self._project)

    def play(self):
        chance = self._chance
        events = {
            self.edit: 10,
            self.undo: 5,
            self.change_site: 2,
            self.touch: 1,
            self.spoil_result: 2,
            self.damage_journal: 1,
            self.clean: 2,
            self.run_neighbour: 1,
        }
        events |= {self.unfreeze: 1} if self._freezes else {}
        if chance.random() < 0.3:
            self.run_neighbour()
        for _ in range(chance.randint(2, 6)):
            self.run()
            if self._freezes and chance.random() < 0.6:
                self._project.freeze(self._any_target(), archives=chance.random() < 0.4)
            for _ in range(chance.choice([0, 1, 1, 2, 3])):
                self._leanings.pick(chance, events)()
        self._project.settle()

    def _log_design(self, project):
        for name, step in project.design.steps.items():
            keys = {key: value for key, value in vars(step).items() if value and key != "script"}
            self._site.log(f"  {name}: v{step.script.version} {step.script.traits} {keys}")
        rest = {key: value for key, value in vars(project.design).items() if key != "steps" and key[0] != "_"}
        self._site.log(f"  {rest}")

    def _any_target(self):
        design = self._project.design
        name = self._chance.choice(list(design.steps))
        return self._chance.choice([name, self._chance.choice(design.tasks(name) or [name])])

    def _any_fuse(self):
        return self._chance.randrange(self._chance.choice([8, 25, 60]))

    def run(self):
        chance, trouble, options = self._chance, CALM, {}
        happens = partial(self._leanings.happens, chance)
        if chance.random() < 0.6:
            trouble = Trouble(
                chance.choice([0.0, 0.25]),
                chance.choice([None, self._any_fuse()]),
                chance.choice(["", "", "", "cancel", "detach"]),
            )
        if happens("targets", 0.2):
            options["targets"] = (self._any_target(),)
        if happens("force", 0.25):
            options["force"] = (self._any_target(),)
        elif happens("unforce", 0.1):
            options["unforce"] = True
        design = self._project.design
        sample = chance.choice(list(design.inputs))
        keyed = (
            name
            for name, step in design.steps.items()
            if step.each == BY_SAMPLE and not design.is_on_demand(name)
        )
        if not options and happens("where", 0.1) and any(sample in design.samples(name) for name in keyed):
            options["where"] = f"sample == '{sample}'"
        if happens("fail fast", 0.15):
            options["fail_fast"] = True
        self._project.run(trouble, **options)

    def edit(self):
        self._earlier.append(deepcopy(self._project.design))
        self._project.design.edit(self._chance)
        self._rewrite("edit")

    def undo(self):
        if self._earlier:
            self._project.design = self._earlier.pop()
            self._rewrite("undo")

    def _rewrite(self, what):
        self._site.log(what)
        self._log_design(self._project)
        self._project.write()
        self._lose_unobserved_jobs()

    def _lose_unobserved_jobs(self):
        """wf guesses what these read only as it records them, so it misses an edit that comes first."""
        for job in self._project.ledger.latest.values():
            if "unobserved" in job.script and job.has_begun:
                self._project.lanes.left.pop(job.task, None)
                Path(job.attempt.folder, RECORD).unlink(missing_ok=True)

    def unfreeze(self):
        self._project.unfreeze()

    def touch(self):
        self._site.log("touch")
        self._project.write(touches=True)

    def change_site(self):
        put(self._site.reference, text := self._chance.choice("01"))
        self._site.news += 1
        self._site.log(f"news, and the reference is {text}")
        self._project.ledger.edited()
        self._lose_unobserved_jobs()

    def spoil_result(self):
        project, chance = self._project, self._chance
        if not (tasks := sorted(project.folders() - project.frozen.keys())):
            return
        folder = project.results / (task := chance.choice(tasks))
        outputs = [path for name in ("o", "kept", "x") if (path := folder / name).exists()]
        if (folder / "o.idx").exists() and outputs and chance.random() < 0.7:
            path = chance.choice(outputs)
            text = chance.choice([None, "by hand", "?" * path.stat().st_size])
            if path.stat().st_nlink > 1:
                # The published file would be edited too, which only the user can then put right.
                path.unlink()
            put(path, text)
            self._site.log(f"{task}/{path.name} is now {text}")
        else:
            shutil.rmtree(folder)
            self._site.log(f"{task} is deleted")
        project.ledger.forget([task])
        project.ledger.edited()

    def damage_journal(self):
        project, path = self._project, Path(self._project.layout.journal)
        if path.exists() and (lines := path.read_bytes().splitlines(keepends=True)):
            line = lines[place := self._chance.randrange(len(lines))]
            lines[place] = line[:20] + b"\xff" + line[21:]
            path.write_bytes(b"".join(lines))
            self._site.log(f"damaged {line[:100]}")
            project.ledger.forget()
            if line.startswith(b'{"is":"forced"'):
                # Nothing else tells of that force.
                project.forces = Forces()

    def clean(self):
        if Path(self._project.layout.journal).exists():
            self._project.clean(self._chance.choice([None, self._chance.randrange(12)]))

    def run_neighbour(self):
        """Another project, much like this one, fills the store."""
        if self._site.profile:
            design, self._neighbours = deepcopy(self._project.design), self._neighbours + 1
            for _ in range(self._chance.randint(0, 2)):
                self._chance.choice([design.rename_step, design.edit_surroundings, design.edit])(self._chance)
            neighbour = Project(self._site, f"neighbour{self._neighbours}", design, has_cluster=False)
            self._log_design(neighbour)
            neighbour.run()


def _checked(shortcut, real, task):
    """The short way to a decision must lead where the long one does."""
    if result := real(shortcut, task):
        decision = shortcut._judge.verdict(task, only_looks=True).decision
        is_same = isinstance(decision, Use) and decision.candidate.record is result
        require(is_same and not decision.candidate.inspection.restamped, f"{task.name} is not unchanged")
    return result


def play(seed, parent, freezes=False, hurries=False):
    """Raises Violation if an oracle objects. Any error gets the history as a note.

    With `hurries`, every file counts as large, and generators start ahead of need at once.
    """
    folder, log = Path(tempfile.mkdtemp(prefix=f"{seed}-", dir=parent)).resolve(), []
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(run, "PATIENCE_SECONDS", 0 if hurries else math.inf)
        monkeypatch.setattr(Unchanged, "result_of", partialmethod(_checked, Unchanged.result_of))
        if hurries:
            monkeypatch.setattr(digests, "_BACKGROUND_BYTES", 0)
        try:
            chance = random.Random(seed)
            History(
                Site(chance, folder, Fuse(monkeypatch), log.append, chance.random() < 0.5), freezes
            ).play()
        except Exception as error:
            error.add_note("\n".join([f"seed {seed}:", *log]).replace(f"{folder}/", ""))
            raise
    shutil.rmtree(folder)
