"""One WDL task as wf runs it, whether a workflow calls it or a YAML step uses it: its fingerprint, requests and script."""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from WDL import Error, Expr, Tree, Type, Value

from steps.attempt import WORK, Staging
from steps.files import digest_of
from steps.processes import MARKER
from steps.wdl.library import Declarations, Files, coerced, evaluate, has_paths, nodes_in, paths_in
from steps.wdl.outputs import kind_of, packed
from workflow.model import task as model
from workflow.model.errors import user_error
from workflow.model.manifest import TYPE_OF
from workflow.model.render import Rendering
from workflow.model.staging import Stager
from workflow.state.storage import at_hand
from workflow.wdl.document import position_of
from workflow.wdl.values import typed

# The keys of `runtime` that wf acts on, by the step's key that each stands for. The first that a task has counts.
RUNTIME_KEYS = {
    "container": ("container", "docker"),
    "cpus": ("cpu",),
    "memory": ("memory",),
    "time": ("time_minutes", "runtime_minutes"),
    "gpus": ("gpuCount", "gpu"),
    "retries": ("maxRetries", "max_retries"),
}
# Commands that take a link for what it is, and not for the file that it leads to.
_SEES_LINKS = re.compile(
    r"\b(find|rsync|du|stat)\s|\bcp\s+(-\S+\s+)*(-[a-zA-Z]*[rRadP]|--recursive|--archive)"
    r"|\btar\s+([a-zA-Z]*[cr]|(\S+\s+)*?(-[a-zA-Z]*[cr]|--create))"
)
RETURN_CODES = ("returnCodes", "return_codes", "continueOnReturnCode")
_SIZE = re.compile(r"\s*([\d.]+(?:[eE]\+?\d+)?)\s*(?:([KMGT])(i)?)?B?\s*", re.IGNORECASE)

# Gives the value of a task's input by its name, or None if it was not given.
Given = Callable[[str], Value.Base | None]


class WdlTask:
    """A task of a WDL file. It is a `Runner`. `inputs` has its declarations that can be given, by name."""

    def __init__(self, tree: Tree.Task) -> None:
        self.tree, self.position, self._version = tree, position_of(tree), tree.effective_wdl_version
        self.files = [tree.pos.abspath]
        self._decls = {decl.name: decl for decl in (*(tree.inputs or ()), *tree.postinputs)}
        self.inputs = {decl.name: decl for decl in (tree.postinputs if tree.inputs is None else tree.inputs)}
        # The files that it names in its own text, and that lie beside it. They are inputs like any other.
        self.own_files = dict(self._named_files())
        self.inputs |= {name: self._decls[name] for name in self.own_files}
        self._codes = next((tree.runtime[key] for key in RETURN_CODES if key in tree.runtime), None)
        exported = [decl for decl in self._decls.values() if decl.decor.get("env")]
        self._exported = [decl.name for decl in exported]
        work = self._behind([tree.command, *tree.outputs, *exported, *filter(None, [self._codes])])
        # What only sets its resources is not part of what it does. A file always is, since it may be another's index.
        only_requests = self._behind(tree.runtime.values()) - work - set(self._exported)
        self.working = [
            name for name, decl in self._decls.items() if name not in only_requests or has_paths(decl.type)
        ]
        self._for_outputs = {
            one.name for decl in tree.outputs for one in nodes_in(decl) if isinstance(one, Expr.Ident)
        }
        self._for_outputs -= {decl.name for decl in tree.outputs} - self._decls.keys()
        self._uses_task = (
            "task" in self._names_in([tree.command, *tree.outputs]) and "task" not in self._decls
        )
        called = {
            one.function_name
            for decl in tree.outputs
            for one in nodes_in(decl)
            if isinstance(one, Expr.Apply)
        }
        self._streams = [name for name in ("stdout", "stderr") if name in called]
        self.code = "_".join(part for part in tree.command.parts if isinstance(part, str))
        parts = [
            *(self._decls[name] for name in self.working),
            tree.command,
            *tree.outputs,
            *filter(None, [self._codes]),
        ]
        types = [f"{name}: {kind}" for one in self._types() for name, kind in (one.members or {}).items()]
        self.recipe = {
            "script": f"#{digest_of(os.fsencode(repr([self._version, *map(self._text_of, parts), *types])))}"
        }
        for decl in tree.outputs:
            if (kind := kind_of(decl.type)) not in ("", "file", "folder", "files"):
                self.recipe[f"{TYPE_OF}{decl.name}"] = kind
        if "fpga" in tree.runtime and str(tree.runtime["fpga"]) != "false":
            raise user_error(
                "wf cannot ask for an FPGA",
                position_of(tree.runtime["fpga"]),
                "ask with a profile's `native`",
            )

    def _named_files(self) -> Iterable[tuple[str, str]]:
        for name, decl in self._decls.items():
            if (
                isinstance(decl.type, Type.File | Type.Directory)
                and isinstance(decl.expr, Expr.String)
                and (text := decl.expr.literal)
            ):
                path = self.files_beside().resolve(text.value)
                if "://" in path or os.path.exists(path):
                    yield name, path

    def _types(self) -> Iterable[Type.StructInstance]:
        kinds = [decl.type for decl in (*map(self._decls.__getitem__, self.working), *self.tree.outputs)]
        for kind in kinds:
            kinds += kind.parameters
        return (kind for kind in kinds if isinstance(kind, Type.StructInstance))

    def _text_of(self, node: Error.SourceNode) -> str:
        at = node.pos
        assert isinstance(self.tree.parent, Tree.Document)
        lines = self.tree.parent.source_lines[at.line - 1 : at.end_line]
        lines[-1] = lines[-1][: at.end_column - 1]
        return "\n".join(lines)[at.column - 1 :]

    @staticmethod
    def _names_in(nodes: Iterable[Error.SourceNode]) -> set[str]:
        return {one.name for node in nodes for one in nodes_in(node) if isinstance(one, Expr.Ident)}

    def _behind(self, nodes: Iterable[Error.SourceNode]) -> set[str]:
        """Return the declarations that these nodes read, directly or not."""
        names = [name for name in self._names_in(nodes) if name in self._decls]
        for name in names:
            names += (self._names_in([self._decls[name]]) & self._decls.keys()).difference(names)
        return set(names)

    def files_beside(self) -> Files:
        return Files(os.path.dirname(self.files[0]), "/written")

    def _names(self, given: Given, files: Files) -> Declarations:
        def work_out(decl: Tree.Decl) -> Value.Base:
            value = given(decl.name)
            # Null means the default, unless the input is optional.
            if value is not None and not (
                isinstance(value, Value.Null) and decl.expr and not decl.type.optional
            ):
                return value
            return coerced(
                evaluate(decl.expr, names, self._version, files) if decl.expr else Value.Null(), decl
            )

        names = Declarations(self._decls, work_out)
        return names

    def asks_for(self, key: str, overrides: Mapping[str, Value.Base]) -> bool:
        return any(name in overrides or name in self.tree.runtime for name in RUNTIME_KEYS[key])

    def requests(
        self, keys: Iterable[str], given: Given, files: Files, overrides: Mapping[str, Value.Base]
    ) -> dict[str, str]:
        """Return what `runtime` sets these keys of a step to, as their text. Raises miniwdl's `RuntimeError`."""
        names, found = self._names(given, files), {}
        for key in keys:
            expr = next(
                (self.tree.runtime[name] for name in RUNTIME_KEYS[key] if name in self.tree.runtime), None
            )
            value = next((overrides[name] for name in RUNTIME_KEYS[key] if name in overrides), None)
            if value is None and expr:
                value = evaluate(expr, names, self._version, files)
            try:
                if value is not None and (text := _as_key(key, value.json)):
                    found[key] = text
            except (ValueError, TypeError):
                raise Error.EvalError(
                    expr or self.tree, f"{RUNTIME_KEYS[key][0]} cannot be {value}"
                ) from None
        return found

    def script(self, task: model.Task, values: Mapping[str, model.Value], rendering: Rendering) -> str:
        """Return the task's command, with no strict mode. One that cannot be worked out fails with the reason."""
        # At a path that depends only on the fingerprint, since tools write their inputs' paths into their outputs.
        staging = rendering.staging = Staging(
            str(rendering.given["checkpoint"]), copies=bool(_SEES_LINKS.search(self.code))
        )
        try:
            return self._script(values, rendering, staging)
        except (Error.RuntimeError, ValueError) as error:
            at, staging.succeeds_with = position_of(error) or self.position, (0,)
            return f"echo {shlex.quote(f'{at.file}:{at.line}: {error}' if at else str(error))} >&2\nexit 1\n"

    def _script(self, values: Mapping[str, model.Value], rendering: Rendering, staging: Staging) -> str:
        given = {
            label.partition(".")[2]: one
            for label, one in values.items()
            if label.startswith(("in.", "with."))
        }

        def convert(name: str, files: Files) -> Value.Base | None:
            if (value := given.get(name)) is None:
                return None
            try:
                return typed(rendering.argument(value), self.inputs[name].type, files)
            except ValueError as error:
                raise ValueError(f"the input {name} is wrong: {error}") from None

        unstaged = filter(None, (convert(name, Files("", "")) for name in self._folder_inputs))
        folders = {
            one.value for value in unstaged for one in paths_in(value) if isinstance(one, Value.Directory)
        }
        stager = Stager(staging, staging.folder, folders)
        rendering.place, files = stager.place, _Staged(f"{rendering.folder}/{WORK}", staging, stager)
        names = self._names(lambda name: convert(name, files), files)
        for name in self.working:
            names[name]
        if self._uses_task:
            names["task"] = self._about(rendering)
        command = evaluate(self.tree.command, names, self._version, files).value
        if self._codes:
            codes = evaluate(self._codes, names, self._version, files).json
            staging.succeeds_with = (
                None
                if codes in ("*", "true") or codes is True
                else tuple(map(int, codes if isinstance(codes, list) else [codes or 0]))
            )
        staging.wdl_outputs = self._output_section, packed({name: names[name] for name in self._for_outputs})
        staging.texts = {os.path.basename(path): text for path, text in files.written.items()}
        staging.logs = tuple(name for name in self._streams if name == "stderr")
        lines = [f"export {name}={shlex.quote(_exported(names[name]))}" for name in self._exported]
        streams = "".join(f' {1 + (name == "stderr")}>"${MARKER}/{name}"' for name in self._streams)
        lines += ["set +euo pipefail; shopt -u inherit_errexit" + (streams and f"; exec{streams}"), command]
        return "\n".join(lines) + "\n"

    @cached_property
    def _folder_inputs(self) -> list[str]:
        def has_folders(kind: Type.Base) -> bool:
            return isinstance(kind, Type.Directory) or any(map(has_folders, kind.parameters))

        return [name for name, decl in self.inputs.items() if has_folders(decl.type)]

    @cached_property
    def _output_section(self) -> bytes:
        return packed(self._version, self.tree.outputs)

    def _about(self, rendering: Rendering) -> Value.Base:
        """Return the value of WDL 1.2's `task`."""
        given, tree = rendering.given, self.tree
        about = {
            "name": tree.name,
            "id": str(given["name"]).partition("/")[0],
            "cpu": given["cpus"],
            "gpu": [],
            "fpga": [],
            "disks": {},
        }
        about |= {
            "memory": int(str(given["memory_mb"] or 2048)) << 20,
            "attempt": int(str(given["attempt"])) - 1,
            "return_code": 0,
        }
        about |= {
            name: Expr._meta_value_to_json(getattr(tree, name) or {}) for name in ("meta", "parameter_meta")
        }
        return Value.from_json(tree.task_runtime_info_struct_type(output_section=True), about)


class _Staged(Files):
    """The files of a task that is about to start. Only its inputs can be read, since nothing else would be tracked."""

    def __init__(self, work: str, staging: Staging, stager: Stager) -> None:
        super().__init__(work, staging.folder)
        self._sources = stager.sources

    def real(self, path: str) -> str:
        if path in self.written:
            return super().real(path)
        above = path
        while above and above not in self._sources:
            above = above.rpartition("/")[0]
        if not above:
            raise Error.InputError(f"{path} is not an input of the task: pass it as a File")
        return self._sources[above] + path[len(above) :]

    def readable(self, path: str) -> str:
        return at_hand(self.real(path))


def _exported(value: Value.Base) -> str:
    return (
        ""
        if isinstance(value, Value.Null)
        else value.value
        if isinstance(value, Value.String)
        else str(value)
    )


def _as_key(key: str, value: object) -> str:
    """Return a `runtime` value as a step's key would have it, or "" if it asks for nothing."""
    if key == "container":
        image = str(value[0] if isinstance(value, list) and value else value or "").strip()
        return (
            ""
            if image in ("", "*")
            else image
            if "://" in image or image.startswith("/")
            else f"docker://{image}"
        )
    if value is None:
        return ""
    if key == "memory":
        if not (size := _SIZE.fullmatch(str(value))):
            raise ValueError
        unit = (1024 if size[3] else 1000) ** " KMGT".index((size[2] or " ").upper())
        return f"{megabytes}M" if (megabytes := math.ceil(float(size[1]) * unit / 2**20)) else ""
    if (number := math.ceil(float(str(int(value) if isinstance(value, bool) else value)))) < 0:
        raise ValueError
    return "" if not number else f"{number}m" if key == "time" else str(number)
