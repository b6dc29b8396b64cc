"""A random pipeline with its surroundings, and the edits that it undergoes."""

import hashlib
import json
import os
import re
import time
from dataclasses import dataclass, field, replace
from functools import partial

ONCE, BY_SAMPLE, BY_CHUNK = (), ("sample",), ("sample", "chunk")
SPLIT, VARIABLE, TOOL = "split", "SIMULATED_FLAVOUR", "simulated-tool"
INNER = ".x"

# What a script may do besides reading its inputs, each with how likely that is.
TRAITS = {
    # Its output is the same whatever its version. Its note, which is not an output, is not.
    "ignores version": 0.3,
    "varies": 0.15,
    "param": 0.2,
    "name": 0.25,
    # It reads these without declaring them. An input's index may be absent.
    "index": 0.4,
    "reference": 0.15,
    "tool": 0.15,
    "variable": 0.15,
    "notes": 0.25,
    "far notes": 0.25,
    "unobserved": 0.12,
    # wf cannot see these. Only a force mends the first, and only `always` the second.
    "hidden": 0.35,
    "polls": 0.06,
    "checkpoint": 0.3,
    # It writes outside its folder; and it reads what the steps that it comes after wrote there as a file
    # that wf sees, and not as a server's answer.
    "effect": 0.5,
    "sees effects": 0.3,
}


def mixed(*parts):
    return hashlib.md5(repr(parts).encode()).hexdigest()[:8]


class Leanings(dict):
    """Each seed leaves some things out and dwells on others, which reaches corners that even odds would not."""

    def __init__(self, chance):
        self._salt = chance.random()

    def __missing__(self, what):
        self[what] = [0.05, 1, 1, 3][int(mixed(self._salt, what), 16) % 4]
        return self[what]

    def happens(self, chance, what, odds):
        return chance.random() < min(0.85, odds * self[what])

    def pick(self, chance, weights):
        """One of the functions that are its keys."""
        return chance.choices(
            list(weights), [weight * self[one.__name__] for one, weight in weights.items()]
        )[0]


def put(path, text):
    """None removes it. Its time is finer than the file system's clock, which would not tell two writes apart."""
    if text is None:
        path.unlink(missing_ok=True)
    else:
        path.write_text(text)
        os.utime(path, ns=(now := time.time_ns(), now))


def text_at(path):
    try:
        return path.read_text()
    except (FileNotFoundError, NotADirectoryError):
        return None


def step_of(task):
    return task.partition("/")[0]


def covers(targets, task):
    return any(f"{task}/".startswith(f"{target}/") for target in targets)


@dataclass(frozen=True)
class Script:
    tag: int
    version: int
    traits: tuple[str, ...]

    def __contains__(self, trait):
        assert trait in TRAITS
        return trait in self.traits

    def output(self, key, sources, ingredients):
        """It names the tasks that it read, which is how a later one finds their folders."""
        version = None if "ignores version" in self else self.version
        return " ".join([mixed(self.tag, version, key, sorted(ingredients.items())), *sorted(sources)])

    def note(self, output):
        return mixed(self.version, output)


def writes_extra(output):
    return int(mixed("extra", output), 16) % 2 == 0


def value_of(output):
    return str(int(mixed("value", output), 16) % 3)


def chunks_of(output):
    return [str(number) for number in range(int(mixed(output), 16) % 3)]


@dataclass
class Step:
    script: Script
    each: tuple[str, ...]
    needs: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    when: str = ""
    has_outputs: bool = True
    is_temp: bool = False
    is_generator: bool = False
    # Of its second output: "", "optional" or "required".
    extra: str = ""
    always: bool = False
    retries: int = 0
    skips: bool = False
    # It takes its needs with no `?`, where only a failure can leave it with none.
    insists: bool = False
    has_value: bool = False
    # The steps whose values its `when` tests, and its script gets.
    gate: str | None = None
    told_by: str | None = None
    # Its output is a list of files.
    is_listed: bool = False
    is_published: bool = False
    # How the param reaches it: "", "profile" or "set".
    route: str = ""

    @property
    def runs_always(self):
        return self.always or "polls" in self.script


class Design:
    def __init__(self, chance, leanings):
        self._leanings = leanings
        self.inputs = dict.fromkeys("abc"[: chance.randint(1, 3)], "0")
        self.indexes = {sample: chance.choice([None, "0"]) for sample in "abcd"}
        self.passed_over = set()
        self.params = {"p": "0", "on": "yes"}
        # Two installations, of which the first on the PATH counts.
        self.tools, self.path = {"one": "0", "two": "0"}, ["one", "two"]
        self.variable = "0"
        self.steps, self._count = {}, 0
        for _ in range(chance.randint(2, 5)):
            self.add_step(chance)

    def is_followed(self, name):
        return any(name in step.after for step in self.steps.values())

    def acts_elsewhere(self, name):
        return self.is_followed(name) or not self.steps[name].has_outputs

    def above(self, name):
        step = self.steps[name]
        valued = filter(None, (self.valued(name, step.gate), self.valued(name, step.told_by)))
        return {*step.needs, *step.after, *valued, *([SPLIT] if step.each == BY_CHUNK else [])}

    def valued(self, name, other):
        """`other`, if each task of the step can take a value from exactly one of its tasks."""
        source = self.steps.get(other)
        fits = (
            source and source.has_value and not source.when and len(source.each) <= len(self.steps[name].each)
        )
        return other if fits else None

    def insisted(self, name):
        step = self.steps[name]
        sure = (one for one in step.needs if not (self.steps[one].when or self.steps[one].gate))
        return [one for one in sure if step.insists and self.steps[one].each != BY_CHUNK]

    def may_go(self, name):
        return self.steps[name].skips or self.steps[name].gate or any(map(self.may_go, self.above(name)))

    def is_on_demand(self, name):
        step = self.steps[name]
        is_needed = any(name in self.above(other) for other in self.steps)
        return step.is_generator and is_needed and not step.is_published

    def samples(self, name):
        """Those whose rows pass the step's `when`."""
        when = self.steps[name].when
        if when == "params.on" and self.params["on"] == "no":
            return []
        return [sample for sample in self.inputs if not (when == "keep" and sample in self.passed_over)]

    def tasks(self, name, key=(), chunks=lambda sample: ()):
        """The step's tasks that match a key."""
        each, samples = self.steps[name].each, [s for s in self.samples(name) if key[:1] in ((), (s,))]
        if each == ONCE:
            return [name] if self.samples(name) else []
        if each == BY_SAMPLE:
            return [f"{name}/{sample}" for sample in samples]
        return [f"{name}/{s}/{chunk}" for s in samples for chunk in chunks(s) if key[1:] in ((), (chunk,))]

    def effects_read(self, name, key):
        """The tasks whose side effects a task reads."""
        followed = (other for other in self.steps[name].after if "effect" in self.steps[other].script)
        return [task for other in followed if not self.may_go(other) for task in self.tasks(other, key)]

    # The edits.

    def edit(self, chance):
        edits = {
            self.edit_script: 6,
            self.edit_input: 2,
            self.edit_rows: 2,
            self.edit_param: 2,
            self.edit_surroundings: 5,
            self.edit_after: 3,
            self.edit_keys: 3,
            self.edit_fates: 2,
            self.add_step: 1,
            self.remove_step: 1,
            self.rename_step: 1,
        }
        self._leanings.pick(chance, edits)(chance)

    def _any_step(self, chance):
        return chance.choice(list(self.steps.values()))

    def _new_name(self):
        self._count += 1
        return f"s{self._count}"

    def _any_each(self, chance, earlier):
        return chance.choice([ONCE, BY_SAMPLE, BY_CHUNK][: 3 if SPLIT in earlier else 2])

    def add_step(self, chance):
        happens = partial(self._leanings.happens, chance)
        splits = SPLIT not in self.steps and happens("split", 0.2)
        traits = {trait for trait, odds in TRAITS.items() if happens(trait, odds)}
        if "unobserved" in traits:
            # No rule could guess these.
            traits -= {"far notes", "sees effects"}
        name, readable = self._new_name(), [name for name, step in self.steps.items() if step.has_outputs]
        step = Step(
            Script(self._count, 0, tuple(sorted(traits))),
            BY_SAMPLE if splits else self._any_each(chance, self.steps),
            needs=chance.sample(readable, min(len(readable), chance.choice([0, 1, 1, 2]))),
            after=[other for other in self.steps if happens("after", 0.15)],
            has_outputs=splits or not happens("no outputs", 0.08),
            is_generator=happens("generator", 0.25),
            extra=chance.choice(["", "optional"]),
            always=happens("always", 0.04),
            retries=chance.randint(0, 1),
        )
        step.is_temp = step.has_outputs and happens("temp", 0.35)
        step.when = chance.choice(["", "", "", "", "params.on", "keep" if step.each else ""])
        step.skips, step.insists = happens("skips", 0.25), happens("insists", 0.4)
        step.has_value, step.is_listed, step.is_published = (
            step.has_outputs and happens(what, odds)
            for what, odds in (("value", 0.6), ("list", 0.2), ("publish", 0.3))
        )
        step.gate, step.told_by = (
            chance.choice(readable) if readable and happens(what, 0.3) else None for what in ("gate", "told")
        )
        step.route = chance.choice(["", "profile", "set"])
        # Such a step is the one step of a sub-pipeline.
        name += INNER if happens("call", 0.2) else ""
        self.steps[SPLIT if splits else name] = step

    def remove_step(self, chance):
        name = chance.choice(list(self.steps))
        if len(self.steps) > 1 and not (
            name == SPLIT and any(s.each == BY_CHUNK for s in self.steps.values())
        ):
            self._replace_step(name, None)

    def rename_step(self, chance):
        generators = [name for name, step in self.steps.items() if step.is_generator]
        if (name := chance.choice(generators or list(self.steps))) != SPLIT:
            self._replace_step(name, self._new_name() + INNER * name.endswith(INNER))

    def _replace_step(self, old, new):
        def renamed(name):
            return new if name == old else name

        self.steps = {renamed(name): step for name, step in self.steps.items() if renamed(name)}
        for step in self.steps.values():
            step.gate, step.told_by = renamed(step.gate), renamed(step.told_by)
            step.needs, step.after = (
                list(filter(None, map(renamed, one))) for one in (step.needs, step.after)
            )

    def edit_script(self, chance):
        step = self._any_step(chance)
        step.script = replace(step.script, version=(step.script.version + chance.choice([1, 1, 2])) % 3)

    def edit_input(self, chance):
        self.inputs[chance.choice(list(self.inputs))] = chance.choice("012")

    def edit_rows(self, chance):
        sample = chance.choice("abcd")
        if sample not in self.inputs:
            self.inputs[sample] = "0"
        elif chance.random() < 0.5:
            self.passed_over ^= {sample}
        elif len(self.inputs) > 1:
            del self.inputs[sample]

    def edit_param(self, chance):
        self.params = {"p": chance.choice("01"), "on": chance.choice(["yes", "yes", "no"])}

    def edit_surroundings(self, chance):
        kind = chance.randrange(5)
        if kind == 0:
            self.variable = chance.choice([None, "0", "1"])
        elif kind == 1:
            self.tools[chance.choice(self.path)] = chance.choice("01")
        elif kind == 2:
            self.path.reverse()
        else:
            self.indexes[chance.choice(list(self.inputs))] = chance.choice([None, "0", "1"])

    def edit_after(self, chance):
        if len(names := list(self.steps)) > 1:
            first, second = (names[place] for place in sorted(chance.sample(range(len(names)), 2)))
            after = self.steps[second].after
            after.remove(first) if first in after else after.append(first)

    def edit_keys(self, chance):
        names = list(self.steps)
        step, kind = self.steps[name := chance.choice(names)], chance.randrange(6)
        if kind == 0:
            step.is_temp = step.has_outputs and not step.is_temp
        elif kind == 1:
            step.is_generator = not step.is_generator
        elif kind == 2 and name != SPLIT and step.when != "keep":
            step.each = self._any_each(chance, names[: names.index(name)])
        else:
            for step in self.steps.values():
                step.extra = step.extra and chance.choice(["optional", "required"])

    def edit_fates(self, chance):
        names = list(self.steps)
        step, kind = self.steps[name := chance.choice(names)], chance.randrange(3)
        if kind == 0:
            step.skips = not step.skips
        elif kind == 1:
            step.is_published = step.has_outputs and not step.is_published
        else:
            step.gate = chance.choice([None, *names[: names.index(name)]])

    # On disk.

    def files(self, reference):
        """By path in the project; None for one that is absent."""
        rows = [
            f"{sample},data/{sample}.in,{'no' if sample in self.passed_over else 'yes'},{sample in self.inputs}\n"
            for sample in dict.fromkeys([*self.inputs, *"abcd"])
        ]
        rules = {"where": "listed", "unique": ["file"], "choices": {"keep": ["yes", "no"]}}
        tables = {"samples": {"files": ["{part}.csv"], "paths": ["file"], **rules}}
        if SPLIT in self.steps:
            tables["chunks"] = {"file": "${{ split.sheet }}", "columns": ["chunk"]}
        steps, called = {}, {}
        for name, step in self.steps.items():
            keys = self._keys(name, step, reference)
            if name.endswith(INNER):
                keys, called[f"{name}.yaml"] = _as_call(name, keys)
            steps[_seen_as(name)] = keys
        published = (name for name, step in self.steps.items() if step.is_published)
        publish = {
            "/".join([name, *(f"${{{{ {column} }}}}" for column in self.steps[name].each), "kept"]): _output(
                name, "kept"
            )
            for name in published
        }
        given = (name for name, step in self.steps.items() if step.route == "set" and "param" in step.script)
        profile = {"steps": {"label:given": {"env": {"PARAM": self.params["p"]}}}, "max": {"memory": "2G"}}
        return {
            "p.yaml": json.dumps(
                {"params": self.params, "tables": tables, "steps": steps, "publish": publish}
            ),
            "set.yaml": json.dumps({f"{name}.p": self.params["p"] for name in given}),
            "steps.yaml": json.dumps(profile),
            **{
                f"{part}.csv": "sample,file,keep,listed\n" + "".join(some)
                for part, some in enumerate([rows[:2], rows[2:]])
            },
            **called,
            **{f"data/{sample}.in": text for sample, text in self.inputs.items()},
            **{f"data/{sample}.in.index": text for sample, text in self.indexes.items()},
            **{f"{home}/bin/{TOOL}": text for home, text in self.tools.items()},
        }

    def _keys(self, name, step, reference):
        script = step.script
        reads = [_output(need, "o[*]" if need in self.insisted(name) else "o[*]?") for need in step.needs]
        reads = reads or ["${{ file[*] }}"]
        reads += [_output(need, "x[*]?") for need in step.needs if self.steps[need].extra]
        named = {"tool": TOOL, "variable": f"${VARIABLE}", "reference": str(reference)}
        words = [
            f"script-{mixed(script)}",
            *reads,
            *(
                f"reads-{one}"
                for one in step.after
                if "effect" in self.steps[one].script and not self.may_go(one)
            ),
            *(word for trait, word in named.items() if trait in script),
        ]
        param = {"": "${{ params.p }}", "profile": "unset", "set": "${{ with.p }}"}[step.route]
        env = {
            trait.upper(): text
            for trait, text in {"param": param, "name": "${{ task.name }}"}.items()
            if trait in script
        }
        if told_by := self.valued(name, step.told_by):
            env["TOLD"] = _output(told_by, "v?")
        gate = self.valued(name, step.gate)
        out = {"o": {"glob" if step.is_listed else "path": "o", "temp": step.is_temp}, "kept": "kept"}
        out |= {"v": {"type": "int"}} if step.has_value else {}
        out |= {"x": {"path": "x", "optional": step.extra == "optional"}} if step.extra else {}
        out |= {"sheet": "sheet.csv"} if name == SPLIT else {}
        keys = {
            "run": " ".join(words),
            "each": list(step.each),
            "env": env,
            "with": step.route == "set" and "param" in script and {"p": "unset"},
            "labels": step.route == "profile" and "param" in script and "given",
            "memory": step.retries and {"base": "1G", "per_gb": "1G"},
            "on_failure": step.skips and "skip",
            "out": step.has_outputs and out,
            "after": list(map(_seen_as, step.after)),
            "when": " and ".join(filter(None, [step.when, gate and f"{_seen_as(gate)}.v > 0"])),
            "always": step.runs_always,
            "kind": step.is_generator and "generator",
            "retries": step.retries,
        }
        return {key: value for key, value in keys.items() if value}


def _seen_as(name):
    return name.removesuffix(INNER)


def _output(name, output):
    return f"${{{{ {_seen_as(name)}.{output} }}}}"


def _as_call(name, keys):
    """The keys of a call, and the text of its sub-pipeline, that do what a step with these keys does."""
    call = {key: keys.pop(key) for key in ("each", "when", "after", "labels", "on_failure") if key in keys}
    params, given = {}, {}

    def passed(match):
        param = f"p{len(params)}"
        params[param] = {"type": "list"} if "[*]" in match[0] else {"optional": True}
        given[param] = match[0]
        return f"${{{{ params.{param}? }}}}"

    if "each" in call:
        # Or it would run once for all keys.
        keys["run"] += " ${{ sample }}"
    step = json.loads(re.sub(r"\$\{\{ (?!task\.|with\.).*? \}\}", passed, json.dumps(keys)))
    outputs = {output: f"${{{{ x.{output} }}}}" for output in step.get("out", ())}
    inner = {"params": params, "steps": {"x": step}, "outputs": outputs}
    return {"pipeline": f"{name}.yaml", "with": given, **call}, json.dumps(inner)
