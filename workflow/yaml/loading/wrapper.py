"""`use: wrapper:bio/bwa/mem`: a Snakemake wrapper as a step. `steps.wrappers` stands in for Snakemake when it runs."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import steps
from steps.attempt import WORK, Staging
from steps.files import digest_of, read_state
from steps.processes import MARKER
from steps.staging import plain_name
from steps.values import parse_truth
from workflow.model.errors import Position, user_error
from workflow.model.render import Rendering
from workflow.model.staging import ALONE, PASTED, Stager
from workflow.model.task import Task, Value, ValueList, leaves
from workflow.software.step import own_file, own_python
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar
from workflow.yaml.syntax.params import Params

_STAND_IN = f"{os.path.dirname(os.path.realpath(steps.__file__))}/wrappers"
_LOG, _CALL = "wrapper.log", "wrapper.json"
_NO_CODE = re.compile(r"\.|(meta|environment|README|LICENSE)\b")
_TYPED = {
    "bool": r"[Tt]rue|[Ff]alse",
    "null": r"null|None|~",
    "int": r"0|-?[1-9]\d{0,17}",
    "float": r"-?(0|[1-9]\d*)(\.\d+([eE][+-]?\d+)?|[eE][+-]?\d+)",
}
_PARSERS: dict[str, Any] = {"bool": parse_truth, "null": lambda _: None, "int": int, "float": float}
_PARAM = re.compile(r"\$\{\{\s*params\.([\w-]+)\??\s*\}\}")


class Wrapper:
    """A wrapper's script, as it was when the pipeline was loaded. It is a `Runner`."""

    def __init__(self, file: str, at: Position) -> None:
        (self.folder, self._name), self.is_python, self.files = (
            os.path.split(file),
            file.endswith(".py"),
            [file],
        )
        try:
            self.code = Path(self.files[0]).read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise user_error(f"cannot read {self.files[0]}: {error}", at) from None
        self.recipe = {"script": f"#{digest_of(self.code.encode())}"}
        for helper in sorted(Path(self.folder).iterdir()):
            if helper.is_file() and helper.name != self._name and not _NO_CODE.match(helper.name):
                self.recipe[f"code {helper.name}"] = f"#{read_state(str(helper)).digest}"
        self._kinds: dict[str, Any] = {}

    def fit(self, keys: Entries, params: Params) -> None:
        """Take from a step's final keys what its values do not show: their order, and their types."""
        self._kinds = {name: _kind(node, params) for name, node in keys.section("with").entries.items()}
        for key in ("in", "out", "with"):
            if len(names := keys.section(key).entries) > 1:
                self.recipe[f"the order of `{key}`"] = ", ".join(names)
        self._order = {key: list(keys.section(key).entries) for key in ("in", "out", "with")}
        self.recipe |= {
            f"the type of with.{name}": json.dumps(kind)
            for name, kind in self._kinds.items()
            if kind != "text"
        }

    def script(self, task: Task, values: Mapping[str, Value], rendering: Rendering) -> str:
        staging = rendering.staging = Staging(f"{rendering.folder}/in", is_beside_inputs=True)
        # A wrapper pastes paths into its commands unquoted, so it is given plain, relative ones.
        rendering.place = Stager(staging, "../in", rename=plain_name).place

        def files(key: str) -> list[tuple[str, Any]]:
            found = (
                (name, values[f"{key}.{name}"])
                for name in self._order[key]
                if not (key == "out" and task.step.outputs[name].is_glob)
            )
            words = ((name, one, [word.rstrip("/") for word in rendering.words(one)]) for name, one in found)
            return [
                (name, paths if isinstance(one, ValueList) else paths[0])
                for name, one, paths in words
                if one is not None
            ]

        outputs = files("out")
        if unsafe := _unsafe_text(values, outputs, task.key if "wildcards" in self.code else ()):
            said = f"wf: a wrapper puts text into its commands unquoted, so it cannot be given {unsafe!r}"
            return f"echo {shlex.quote(said)} >&2\nexit 1\n"
        log = next((path for name, path in outputs if name == "log"), f"../{_LOG}")
        staging.logs = (os.path.normpath(f"{WORK}/{log}"),)
        memory_mb = rendering.given["memory_mb"]
        try:
            params = [
                (name, _converted(rendering.argument(one), self._kinds[name]))
                for name in self._order["with"]
                if (one := values[f"with.{name}"]) is not None
            ]
        except ValueError as error:
            return f"echo {shlex.quote(f'wf: a value under `with` is wrong: {error}')} >&2\nexit 1\n"
        call = {
            "input": files("in"),
            "output": [(name, path) for name, path in outputs if name != "log"],
            "params": params,
            "log": [("_", log)],
            "wildcards": [
                (column.rpartition(":")[2], cell)
                for column, cell in zip(task.step.each, task.key, strict=True)
            ],
            "resources": [("mem_mb", memory_mb), ("mem_mib", memory_mb)] if memory_mb else [],
            "threads": rendering.given["cpus"],
            "rule": task.step.name,
            "scriptdir": self.folder,
        }
        rendering.lists[self._name] = [self.code]
        if not self.is_python:
            rendering.lists["call.R"] = [
                Path(_STAND_IN, "snakemake.R").read_text(),
                f"snakemake <- .wf_snakemake({_in_r(call)})",
                'source("../wrapper.R")',
            ]
            return f'# {self.files[0]}\nexec Rscript --vanilla "${MARKER}/call.R"\n'
        rendering.lists[_CALL] = [json.dumps(call)]
        software = task.step.software
        python = "python3" if software and software.is_contained else own_python()
        choice = (
            f"_wf_python={python}\n[[ ! -x ${{CONDA_PREFIX-}}/bin/python3 ]] || _wf_python=$CONDA_PREFIX/bin/python3\n"
            if software and software.has_conda
            else f"_wf_python={python}\n"
        )
        return f'# {self.files[0]}\n{choice}exec "$_wf_python" -B {own_file("wrappers/run.py")} "${MARKER}/{_CALL}"\n'


def _unsafe_text(
    values: Mapping[str, Value], outputs: list[tuple[str, Any]], wildcards: Sequence[str]
) -> str:
    """Return an output's path, a wildcard, or a cell that stands under `with`, on which a shell would act."""
    paths = [path for _, one in outputs for path in ([one] if isinstance(one, str) else one)]
    cells = [
        (label, leaf)
        for label, one in values.items()
        if label.startswith(PASTED)
        for leaf in leaves([one])
        if isinstance(leaf, str)
    ]
    # A cell that is a whole value may be several words.
    texts = [
        *((text, text) for text in (*paths, *wildcards)),
        *((cell, cell.replace(" ", "") if label.endswith(ALONE) else cell) for label, cell in cells),
    ]
    return next((text for text, checked in texts if plain_name(checked) != checked), "")


def _kind(node: Node, params: Params) -> Any:
    """Return the type that Snakemake would give a value, or those of its parts. What is in quotes is text."""
    if isinstance(node, Items):
        return [_kind(item, params) for item in node.items]
    if isinstance(node, Entries):
        return {name: _kind(one, params) for name, one in node.entries.items()}
    if named := _PARAM.fullmatch(node.text):
        param = params.get(f"{node.position.call}.{named[1]}".lstrip("."))
        kind = param.type if param else "text"
        # One that is declared by a default such as 5 or true has the type that its value looks like.
        if (
            param
            and param.is_bare
            and param.default
            and len(param.words) == 1
            and _kind(param.default, {}) != "text"
        ):
            kind = _kind(Scalar(param.words[0], node.position), {})
        return kind if kind in ("bool", "int", "float") else "text"
    if node.text.strip() in ("${{ task.cpus }}", "${{ task.memory_mb }}"):
        return "int"
    return (
        "text"
        if node.is_quoted
        else next((kind for kind, form in _TYPED.items() if re.fullmatch(form, node.text)), "text")
    )


def _converted(argument: Any, kind: Any) -> Any:
    form, content = argument if isinstance(argument, list) else ("text", argument)
    if form == "list":
        kinds = kind if isinstance(kind, list) and len(kind) == len(content) else ["text"] * len(content)
        return [*map(_converted, content, kinds)]
    if form == "map":
        return {
            name: _converted(one, kind.get(name) if isinstance(kind, dict) else "text")
            for name, one in content.items()
        }
    return (
        _PARSERS[kind](content)
        if content is not None and isinstance(kind, str) and kind in _PARSERS
        else content
    )


def _in_r(value: Any) -> str:
    """Return a value as R source. A list of plain values is a vector."""
    if isinstance(value, dict):
        return f"list({', '.join(f'{json.dumps(name)} = {_in_r(one)}' for name, one in value.items())})"
    if isinstance(value, list) and value and all(isinstance(one, tuple) for one in value):
        return _in_r(dict(value))
    if isinstance(value, list):
        return f"{'list' if any(isinstance(one, list | dict) for one in value) else 'c'}({', '.join(map(_in_r, value))})"
    return (
        "NULL"
        if value is None
        else str(value).upper()
        if isinstance(value, bool)
        else json.dumps(value, ensure_ascii=False)
    )
