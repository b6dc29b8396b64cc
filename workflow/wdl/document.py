"""Reading a WDL file with its imports, and wording miniwdl's errors as wf's."""

import asyncio
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urljoin

import WDL
from WDL import Error, Tree

from workflow.model.errors import PipelineError, Position, Problem, suggest, user_error
from workflow.model.names import git_address, is_url
from workflow.model.source import read_source
from workflow.software.sources import Sources

# So that a node of the syntax tree can be a key. miniwdl compares nodes by their places, and leaves them no hash.
Error.SourceNode.__hash__ = object.__hash__  # type: ignore[method-assign]
_STATIC_ERRORS = (Error.SyntaxError, Error.ImportError, Error.ValidationError, Error.MultipleValidationErrors)


def position_of(node: object) -> Position | None:
    if not (at := getattr(node, "pos", None)):
        return None
    length = at.end_column - at.column if at.line == at.end_line else 1
    return Position(min(at.abspath, os.path.relpath(at.abspath), key=len), at.line, at.column, max(1, length))


@contextmanager
def explained(about: str, node: object = None) -> Iterator[None]:
    """Turn an error of evaluation into a `PipelineError`. It is placed at `node` unless it has a place of its own."""
    try:
        yield
    except Error.RuntimeError as error:
        raise user_error(f"{about}{error}", position_of(error) or position_of(node)) from None


def load(path: str, sources: Sources, named_at: Position | None = None, added: str = "") -> Tree.Document:
    """Parse and check a file, with the text `added` at its end. Raises `PipelineError` with all that is wrong."""
    addresses: dict[str, str] = {}

    async def read(uri: str, _: list[str], importer: Tree.Document | None) -> Tree.ReadSourceResult:
        uri, above = (
            uri.removeprefix("file://") if not git_address(uri) else uri,
            importer.pos.abspath if importer else "",
        )
        if git_address(uri):
            file = str(sources.locate(uri, None))
        elif is_url(uri) or above in addresses:
            address = urljoin(addresses.get(above, ""), uri)
            # A download has an event loop of its own.
            addresses[file := await asyncio.to_thread(sources.file, address, None)] = address
        else:
            file = os.path.abspath(os.path.join(os.path.dirname(above), uri))
        return Tree.ReadSourceResult(
            read_source(file, None if importer else named_at) + ("" if importer else added), file
        )

    try:
        # miniwdl starts an event loop, which the thread of a notebook has already.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(WDL.load, path, read_source=read).result()
    except _STATIC_ERRORS as error:
        raise PipelineError(*_problems(error)) from None
    except RecursionError:
        raise user_error(
            "this file is nested too deeply", Position(path), "split its longest expression"
        ) from None


def _problems(error: BaseException) -> Iterator[Problem]:
    cause = error.__cause__
    if isinstance(error, Error.MultipleValidationErrors):
        yield from (problem for one in error.exceptions for problem in _problems(one))
    elif isinstance(error, Error.ImportError) and isinstance(cause, _STATIC_ERRORS):
        yield from _problems(cause)
    elif isinstance(error, Error.ImportError) and isinstance(cause, PipelineError):
        yield from (
            Problem(one.message, one.position or position_of(error), one.hint) for one in cause.problems
        )
    else:
        said, hint = str(error).strip().partition("\n")[0], None
        if isinstance(error, Error.SyntaxError):
            said = re.sub(r"Token\('\w+', (.*)\)| at line \d+,? col.*", lambda found: found[1] or "", said)
            hint = "wf reads WDL draft-2, 1.0, 1.1 and 1.2"
        hint = (
            "use a struct or a Map: the type Object is not supported"
            if re.search(r"type Object\b", said)
            else hint
        )
        yield Problem(said, position_of(error), hint)


def split_task(path: str) -> tuple[str, str]:
    """Return the file and the task's name, if any, in `FILE.wdl#TASK`."""
    start, _, name = path.rpartition(".wdl")
    return f"{start}.wdl", name.lstrip("#")


def task_named(document: Tree.Document, name: str, at: Position | None) -> Tree.Task:
    """Return a file's task of this name or, with none, its only task."""
    tasks = {task.name: task for task in document.tasks}
    if name in tasks or (not name and len(tasks) == 1):
        return tasks[name] if name else document.tasks[0]
    file = os.path.basename(document.pos.abspath)
    if not name:
        raise user_error(
            f"{file} has {len(tasks)} tasks", at, f"name one, as in {file}#{next(iter(tasks), 'NAME')}"
        )
    raise user_error(f'{file} has no task "{name}"', at, suggest(name, tasks))
