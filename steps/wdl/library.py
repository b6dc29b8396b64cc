"""WDL's standard library, as miniwdl implements it, with its files put where wf wants them."""

import io
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import IO, Any

from WDL import Error, Expr, StdLib, Tree, Type, Value

from steps.files import digest_of

# The largest file that a `read_` function takes.
MOST_READ_BYTES = 64 << 20
_LONGEST_RANGE = 10_000_000
_own = threading.local()

# miniwdl hands an expression down to every item of a value, each time that the value is named. In a scatter that
# indexes a long array, that costs the square of its length, and it serves only to word errors.
Value.Base.expr = property(lambda self: self._expr, lambda self, expr: setattr(self, "_expr", expr))  # type: ignore[assignment,method-assign]


class Files:
    """Where paths lead, for one evaluation. Relative ones start from `base`; `written` has what `write_` functions made."""

    def __init__(self, base: str, written_in: str) -> None:
        self.base, self._written_in = base, written_in
        self.written: dict[str, str] = {}

    def resolve(self, path: str) -> str:
        return path if "://" in path else os.path.normpath(os.path.join(self.base, path))

    def keep(self, text: str) -> str:
        """Return the path that stands for a file with this text. It is named by its content."""
        self.written[path := f"{self._written_in}/{digest_of(os.fsencode(text))[:16]}"] = text
        return path

    def real(self, path: str) -> str:
        """Return the file to open for a resolved path."""
        if path in self.written:
            with open(copy := f"{scratch().name}/{os.path.basename(path)}", "wb") as file:
                file.write(os.fsencode(self.written[path]))
            return copy
        if "://" in path:
            raise Error.InputError("a file at an address can be read only in a task")
        return path

    def readable(self, path: str) -> str:
        """Return the same, for a reader of its content and not only of its size."""
        return self.real(path)

    def stream(self, name: str) -> str:
        raise NotImplementedError

    def glob(self, pattern: str) -> list[str]:
        raise NotImplementedError


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="wf-wdl-")


class _Library(StdLib.TaskOutputs):
    files: Files

    def __init__(self, version: str) -> None:
        super().__init__(version, "unused")  # type: ignore[no-untyped-call]
        self._override_static("stdout", lambda: Value.File(self.files.stream("stdout")))
        self._override_static("stderr", lambda: Value.File(self.files.stream("stderr")))
        self._override_static(
            "glob", lambda one: Value.Array(Type.File(), [*map(Value.File, self.files.glob(one.value))])
        )
        self.range, self.size = _BoundedRange(), StdLib._Size(_Measuring(self))  # type: ignore[arg-type]

    def _devirtualize_filename(self, filename: str) -> str:
        return self.files.readable(self.files.resolve(filename))

    def _resolve_source_relative_path(self, filename: str) -> str:
        return self.files.resolve(filename)

    def _join_paths_default_directory(self) -> str:
        return self.files.base

    def _read(self, parse: Callable[[str], Value.Base]) -> Callable[[Value.File], Value.Base]:
        def read(file: Value.File) -> Value.Base:
            with open(self._devirtualize_filename(file.value), encoding="utf-8") as opened:
                if len(text := opened.read(MOST_READ_BYTES + 1)) > MOST_READ_BYTES:
                    raise ValueError(
                        f"{file.value} is over the limit of {MOST_READ_BYTES >> 20} MiB: pass it on as a File"
                    )
            return parse(text)

        return read

    def _write(
        self, serialize: Callable[[Value.Base, IO[bytes]], None]
    ) -> Callable[[Value.Base], Value.File]:
        def write(value: Value.Base) -> Value.File:
            serialize(value, content := io.BytesIO())
            return Value.File(self.files.keep(content.getvalue().decode()))

        return write


class _Measuring:
    """The library as `size` sees it, which needs no file's content."""

    def __init__(self, library: _Library) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)

    def _devirtualize_filename(self, filename: str) -> str:
        return self._library.files.real(self._library.files.resolve(filename))


class _BoundedRange(StdLib._Range):
    def _call_eager(self, expr: Expr.Apply, arguments: list[Value.Base]) -> Value.Base:
        if arguments[0].value > _LONGEST_RANGE:
            raise Error.EvalError(expr, f"a range is limited to {_LONGEST_RANGE:,} items")
        return super()._call_eager(expr, arguments)


def evaluate(expr: Expr.Base, names: Mapping[str, Value.Base], version: str, files: Files) -> Value.Base:
    """Return an expression's value. Raises miniwdl's `RuntimeError`."""
    if not (library := vars(_own).get(version)):
        library = vars(_own)[version] = _Library(version)
    library.files = files
    return expr.eval(names, library)  # type: ignore[arg-type]


def coerced(value: Value.Base, decl: Tree.Decl) -> Value.Base:
    try:
        return value.coerce(decl.type)
    except FileNotFoundError:
        raise Error.EvalError(decl, f"{decl.name} has no file, and is not optional") from None
    except (Error.RuntimeError, ValueError) as error:
        raise Error.EvalError(decl, f"{decl.name} cannot take this value: {error}") from None


def has_paths(kind: Type.Base) -> bool:
    return isinstance(kind, Type.File | Type.Directory) or any(map(has_paths, kind.parameters))


def paths_in(value: Value.Base) -> Iterator[Value.File | Value.Directory]:
    if isinstance(value, Value.File | Value.Directory):
        yield value
    for child in value.children:
        yield from paths_in(child)


def nodes_in(node: Any) -> Iterator[Any]:
    """Yield a node of the syntax tree, and all below it."""
    yield node
    for child in node.children:
        yield from nodes_in(child)


class Declarations(dict[str, Value.Base]):
    """Values by name. One that is lacking is worked out, when it is first asked for, by `work_out` from its declaration."""

    def __init__(self, decls: Mapping[str, Tree.Decl], work_out: Callable[[Tree.Decl], Value.Base]) -> None:
        self._decls, self._work_out = decls, work_out

    def __missing__(self, name: str) -> Value.Base:
        self[name] = value = self._work_out(self._decls[name])
        return value
