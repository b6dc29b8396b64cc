"""What a fresh run would give, worked out from the design with none of wf's code."""

import hashlib
import json

from simulation.design import SPLIT, chunks_of, covers, mixed, step_of, text_at, value_of, writes_extra


class Violation(AssertionError):
    """wf broke a promise. Any other error is the simulation's own, or a crash of wf."""


def require(condition, message):
    if not condition:
        raise Violation(message)


class Forces:
    """Each force follows a change in the hidden influence, whose epochs count up."""

    def __init__(self):
        # By task: the earliest epoch that its result may have; and the same after an --unforce.
        self.floors, self._carried_out = {}, {}

    def force(self, tasks, epoch):
        self.floors |= dict.fromkeys(tasks, epoch)

    def carried_out(self, task):
        self._carried_out[task] = self.floors.get(task, 0)

    def spare(self, task):
        self.floors.pop(task, None)
        self._carried_out.pop(task, None)

    def unforce(self):
        self.floors = dict(self._carried_out)


class Model:
    """Good for one look at the results."""

    def __init__(self, project, tolerated=()):
        self._project, self._design = project, project.design
        self._fates = dict.fromkeys(tolerated, "skipped")
        # Of the tasks that have been checked.
        self.outputs, self._extras, self._sources = {}, {}, {}

    def wanted(self, targets, sample=None):
        design = self._design
        names = map(step_of, targets) if targets else (n for n in design.steps if not design.is_on_demand(n))
        if sample:
            names = [name for name in names if design.steps[name].each or design.samples(name) == [sample]]
        tasks = (
            task for name in names for task in design.tasks(name, (sample,) if sample else (), self._chunks)
        )
        return [task for task in tasks if (not targets or covers(targets, task)) and not self.fate(task)]

    def _chunks(self, sample):
        is_split = sample in self._design.samples(SPLIT) and not self.fate(f"{SPLIT}/{sample}")
        return chunks_of(self.check(f"{SPLIT}/{sample}")) if is_split else []

    def _matching(self, names, key):
        tasks = (task for name in names for task in self._design.tasks(name, key, self._chunks))
        return [task for task in tasks if not self.fate(task)]

    def fate(self, task):
        """Whether it is "skipped", "removed" or neither."""
        if task not in self._fates:
            self._fates[task] = self._fate(task)
        return self._fates[task]

    def _fate(self, task):
        design, (name, *key) = self._design, task.split("/")
        if gate := design.valued(name, design.steps[name].gate):
            (source,) = design.tasks(gate, tuple(key), self._chunks)
            if self.fate(source) or value_of(self.check(source)) == "0":
                return self.fate(source) or "removed"
        for other in (*design.insisted(name), *design.steps[name].after):
            fates = [self.fate(one) for one in design.tasks(other, tuple(key), self._chunks)]
            if all(fates) and "skipped" in fates:
                return "skipped"
        return None

    def check(self, task):
        """Its result is what a fresh run would give, and so are all that it came from. Returns its output."""
        if task not in self.outputs:
            self.outputs[task] = self._checked(task)
        return self.outputs[task]

    def _checked(self, task):
        project, design = self._project, self._design
        name, *cells = task.split("/")
        key, folder = tuple(cells), project.results / task
        require(name in design.steps and task in self._matching([name], key), f"there is no task {task}")
        step = design.steps[name]
        if task in project.frozen:
            return self._as_frozen(task, step)
        self._sources[task] = sources = self._matching(step.needs, key)
        for other in (*sources, *self._matching(step.after, key)):
            self.check(other)
        kept = text_at(folder / "kept")
        require(kept and kept.startswith("["), f"{task} has no result, or an edited one")
        written, luck = json.loads(kept)
        output = step.script.output(key, sources, self._ingredients(task, step, key) | luck)
        require(written == output, f"{task} is not what a fresh run would give")
        require(text_at(folder / "note") == step.script.note(output), f"{task} is of another version")
        is_late_enough = "hidden" not in step.script or luck["epoch"] >= project.forces.floors.get(task, 0)
        require(is_late_enough, f"{task} was begun before its last force")
        if step.has_outputs:
            require(text_at(folder / "o") in (output, *[None] * step.is_temp), f"{task} lacks its output")
        if step.has_outputs and step.extra:
            # One that is optional now may have been written when it was required.
            self._extras[task] = extra = text_at(folder / "x")
            may_lack = step.extra == "optional" and not writes_extra(output)
            require(extra in (mixed(output), *[None] * may_lack), f"{task} lacks its second output")
        if "effect" in step.script and design.acts_elsewhere(name):
            require(text_at(project.effect_of(task)) == output, f"what {task} did elsewhere has been undone")
        return output

    def _as_frozen(self, task, step):
        """Whatever it was made from, it is as it was, and tasks below it are made from that."""
        files = self._project.frozen[task]
        output = json.loads(files["kept"])[0]
        self._sources[task], self._extras[task] = output.split()[1:], files.get("x") if step.extra else None
        return output

    def _note_of(self, task):
        if task in self._project.frozen or task not in self.outputs:
            return text_at(self._project.results / task / "note")
        return self._design.steps[step_of(task)].script.note(self.outputs[task])

    def _ingredients(self, task, step, key):
        design, site, script, sources = self._design, self._project.site, step.script, self._sources[task]
        samples = [] if step.needs else sorted(key[:1] or design.inputs)
        inputs = [
            *(design.inputs[sample] for sample in samples),
            *map(self.outputs.get, sources),
            *filter(None, map(self._extras.get, sources)),
        ]
        noted = {*sources} if "notes" in script else set()
        if "far notes" in script:
            noted.update(far for source in sources for far in self._sources[source])
        by_trait = {
            "param": design.params["p"],
            "name": task,
            "index": [design.indexes[sample] for sample in samples],
            "reference": site.reference.read_text(),
            "tool": design.tools[design.path[0]],
            "variable": design.variable,
            "polls": site.news,
        }
        told_by = self._matching(filter(None, [design.valued(step_of(task), step.told_by)]), key)
        return {trait: value for trait, value in by_trait.items() if trait in script} | {
            **({"told": value_of(self.check(told_by[0]))} if told_by else {}),
            "inputs": sorted(inputs),
            "notes": [self._note_of(one) for one in sorted(noted)],
            "effects": [
                text_at(self._project.effect_of(one)) if one in self._project.frozen else self.outputs[one]
                for one in sorted(design.effects_read(step_of(task), key))
            ],
        }

    def check_temp_outputs_are_gone(self):
        """After a full run. A consumer that runs on demand may yet need one."""
        design = self._design
        for task in self.outputs:
            name, folder = step_of(task), self._project.results / task
            is_awaited = any(name in design.above(one) and design.is_on_demand(one) for one in design.steps)
            if design.steps[name].is_temp and not is_awaited and task not in self._project.frozen:
                require(not list(folder.glob("o*")), f"the temp output of {task} is still there")

    def check_published(self, tree, is_whole):
        """Each result that has been checked is in the tree if it is published. After a full run, nothing else is."""
        tasks = [task for task in self.outputs if self._design.steps[step_of(task)].is_published]
        wanted = {f"{task}/kept": text_at(self._project.results / task / "kept") for task in tasks}
        listed = [line.split() for line in tree.pop("SHA256SUMS", "").splitlines()]
        sums = {path: hashlib.sha256(text.encode()).hexdigest() for path, text in tree.items()}
        require(
            {path: checksum for checksum, path in listed} == sums, "the checksums are not those of the tree"
        )
        require(
            wanted.items() <= tree.items(),
            f"the tree lacks a current {wanted.keys() - tree.keys() or 'file'}",
        )
        tree = {
            path: text
            for path, text in tree.items()
            if path in wanted or path.rpartition("/")[0] not in self._project.frozen
        }
        require(not is_whole or wanted == tree, f"the tree still has {tree.keys() - wanted.keys()}")

    def steps_that_follow_always(self):
        """Those that a second run may touch: they, all below them, and what those have made on demand."""
        design = self._design
        found = [name for name, step in design.steps.items() if step.runs_always]
        for name in found:
            below = (other for other in design.steps if name in design.above(other))
            remade = (need for need in design.steps[name].needs if design.steps[need].is_temp)
            demanded = filter(design.is_on_demand, design.above(name))
            found += {*below, *remade, *demanded}.difference(found)
        return found
