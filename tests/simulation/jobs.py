"""What a task does to the disk. It reads as it begins and writes as it ends, and anything may come between."""

import json
import os
import shutil
import socket
from pathlib import Path

import msgspec

from simulation.design import TOOL, VARIABLE, chunks_of, mixed, put, text_at, value_of, writes_extra
from steps.attempt import RECORD, WORK, Access, Failure, How, Outcome
from steps.outputs import collect_outputs
from steps.run.guard import InputGuard

MALFORMED = "no such column\n1\n"


class Job:
    def __init__(self, attempt, project, is_local):
        design = project.design
        self.attempt, self.task, self.is_local, self._project = attempt, attempt.task, is_local, project
        self.script, self._key = design.steps[attempt.step].script, tuple(attempt.key.values())
        self._followed = design.effects_read(attempt.step, self._key)
        self._variable, self._tool = os.environ.get(VARIABLE), shutil.which(TOOL)
        self._guard = InputGuard(attempt)
        self.has_begun, self.outcome = False, None
        # An earlier run handed it over.
        self.is_inherited = False
        self.ingredients, self.accesses = {}, []

    def advance(self, chance, trouble):
        if not self.has_begun:
            self._begin()
        elif not self.outcome:
            self._end(self._finish(chance, trouble))

    def save(self):
        """A job that is at work goes on writing its checkpoint, whoever has removed that."""
        if "checkpoint" in self.script and self.has_begun and not self.outcome:
            os.makedirs(self.attempt.checkpoint, exist_ok=True)
            put(Path(self.attempt.checkpoint, "saved"), json.dumps([self.ingredients["inputs"], self._epoch]))

    def read(self):
        """The tasks whose outputs it takes, all that it takes in, and how it came by what is undeclared."""
        script, results, accesses = self.script, self._project.results, []

        def use(path, how=How.READ):
            if (text := text_at(path)) is None:
                accesses.append(Access(How.MISSED, str(path)))
            else:
                found = path.stat()
                accesses.append(Access(how, str(path), found.st_size, found.st_mtime_ns))
            return text

        inputs = {
            Path(path): text_at(Path(path)) for path in self.attempt.inputs if not path.endswith(".idx")
        }
        made = {
            str(path.parent.relative_to(results)): text for path, text in inputs.items() if path.name == "o"
        }
        found = {"inputs": sorted(map(str, inputs.values()))}
        found |= {name.lower(): value for name, value in self.attempt.env.items()}
        if "index" in script:
            found["index"] = [use(Path(f"{path}.index")) for path in sorted(inputs) if path.suffix == ".in"]
        if "reference" in script:
            found["reference"] = use(self._project.site.reference)
        if "tool" in script:
            found["tool"] = use(Path(self._tool), How.RAN)
        if "variable" in script:
            found["variable"] = self._variable
        noted = {*made} if "notes" in script else set()
        if "far notes" in script:
            noted.update(task for text in made.values() for task in (text or "").split()[1:])
        found["notes"] = [use(results / task / "note") for task in sorted(noted)]
        ask = use if "sees effects" in script else text_at
        found["effects"] = [ask(self._project.effect_of(task)) for task in sorted(self._followed)]
        return list(made), found, accesses

    def _begin(self):
        self.has_begun = True
        Path(self.attempt.folder, WORK).mkdir(parents=True)
        if changed := self._guard.changed(has_run=False):
            self._end(Outcome(Failure.INPUT, "an input changed", changed_inputs=changed))
            return
        self._sources, self.ingredients, self.accesses = self.read()
        self._epoch = self._project.site.epoch if "hidden" in self.script else None
        if "checkpoint" in self.script:
            if saved := text_at(Path(self.attempt.checkpoint, "saved")):
                self.ingredients["inputs"], self._epoch = json.loads(saved)
            self.save()
        if "effect" in self.script:
            put(self._project.effect_of(self.task), "half done")

    def _finish(self, chance, trouble):
        script, work, promised = self.script, Path(self.attempt.folder, WORK), self.attempt.outputs
        if changed := self._guard.changed(has_run=True):
            shutil.rmtree(self.attempt.checkpoint, ignore_errors=True)
            return Outcome(Failure.INPUT, "an input changed", changed_inputs=changed)
        if chance.random() < trouble:
            return Outcome(chance.choice([Failure.COMMAND, Failure.COMMAND, Failure.LOST]), "trouble")
        # No model can know these, so the result says what they were.
        luck = {"epoch": self._epoch, "nonce": mixed(chance.random()) if "varies" in script else None}
        polled = {"polls": self._project.site.news} if "polls" in script else {}
        output = script.output(self._key, self._sources, self.ingredients | luck | polled)
        files = {"kept": json.dumps([output, luck]), "note": script.note(output)}
        if promised:
            files |= {"o": output, "o.idx": ""}
        if "x" in promised and (writes_extra(output) or not promised["x"].optional):
            files["x"] = mixed(output)
        if "v" in promised:
            files["v"] = value_of(output)
        if "sheet" in promised:
            is_malformed = chance.random() < 2 * trouble
            files["sheet.csv"] = MALFORMED if is_malformed else "\n".join(["chunk", *chunks_of(output)])
        for name, text in files.items():
            put(work / name, text)
        if "effect" in script:
            put(self._project.effect_of(self.task), output)
        shutil.rmtree(self.attempt.checkpoint, ignore_errors=True)
        return collect_outputs(str(work), self.attempt)

    def _end(self, outcome):
        is_observed = "unobserved" not in self.script
        self.outcome = msgspec.structs.replace(
            outcome,
            host=socket.gethostname(),
            accesses=self.accesses if is_observed else None,
            wrote_elsewhere=is_observed and "effect" in self.script,
        )
        if not self.is_local:
            Path(self.attempt.folder, RECORD).write_bytes(msgspec.json.encode(self.outcome))
