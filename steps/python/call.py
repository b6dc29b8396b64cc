"""Calling a step's function in this process, which then ends.

`python -P -m steps.python.call FILE` does so for the Attempt that FILE holds as JSON.
A plain function needs nothing outside the standard library here, so that it can run in its own software.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Set
from numbers import Number
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

from steps.python.conversion import ConversionError, Scope, convert, decoded, parameters_of
from steps.python.importing import Project, unbuffer_output
from steps.status import STATUS, writer_for
from steps.task import Task

if TYPE_CHECKING:
    from steps.attempt import Attempt, PythonCall

# Each parameter's annotation, that of `**others`, and the names that they may use.
_Signature = tuple[dict[str, Any], Any, Scope]
# If this variable is set, an exception starts the debugger.
DEBUGGER = "WF_PDB"
_STEPS = os.path.dirname(os.path.dirname(__file__))
_OUR_FRAMES = (f"{_STEPS}/python/", f"{_STEPS}/iterate/", "<frozen importlib.", "<frozen runpy>")


def run(attempt: Attempt, project: Project | None = None) -> int:
    """Call the attempt's function, and return the exit status, unless the function exits by itself."""
    call = cast("PythonCall", attempt.command)
    if call.iteration:
        from steps.python.iteration import become_first_process

        become_first_process(attempt)
    project = enter_project(attempt, project)
    try:
        module = project.load(call.module)
        sys.argv = [module.__file__ or call.module]
        function = getattr(module, call.function)
        try:
            arguments = arguments_for(function, call, vars(module), lambda: task_of(attempt, first=True))
        except ConversionError as error:
            sys.exit(f"wf: {error.complaint}")
        result = function(**arguments)
    except SystemExit:
        raise
    except BaseException as error:
        # The function may have redirected sys.stderr.
        print(users_traceback(error), end="", file=sys.__stderr__)
        if os.environ.get(DEBUGGER):
            import pdb

            pdb.post_mortem(error.__traceback__)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    if inspect.isgenerator(result) or inspect.iscoroutine(result) or inspect.isasyncgen(result):
        sys.exit(f"wf: {call.function}() is a generator or async function, so calling it ran nothing")
    if call.returns and result is not None:
        _write_values(result, call, f"{attempt.folder}/work")
    return 0


def _write_values(result: object, call: PythonCall, work: str) -> None:
    """Write what a function returned to the files of its values, as a script would."""
    if not isinstance(result, Mapping):
        if len(call.returns) > 1:
            sys.exit(f"wf: {call.function}() must return a dict of its values: {', '.join(call.returns)}")
        result = dict.fromkeys(call.returns, result)
    for name, value in result.items():
        if name not in call.returns:
            sys.exit(f"wf: {call.function}() returned {name!r}, but its values are {', '.join(call.returns)}")
        if value is None:
            continue
        path, kind = call.returns[name]
        is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)
        items: list[Any] = list(cast("Iterable[Any]", value)) if is_list else [value]
        # NumPy's bool is no Number.
        is_plain = all(
            isinstance(one, str | Number | os.PathLike) or getattr(one, "ndim", 1) == 0 for one in items
        )
        if (
            not is_plain
            or is_list != (kind == "list")
            or (is_list and any("\n" in str(one) for one in items))
        ):
            wanted = "list of numbers or of one-line texts" if kind == "list" else kind
            sys.exit(f"wf: {call.function}() returned {value!r:.80} for {name}, which is no {wanted}")
        # Several ranks may return it at once.
        partial = Path(f"{work}/../{name}.{os.urandom(4).hex()}")
        partial.write_text("".join(f"{one}\n" for one in items), encoding="utf-8", errors="surrogateescape")
        partial.replace(f"{work}/{path}")


def enter_project(attempt: Attempt, project: Project | None = None) -> Project:
    """Set this process up to import the attempt's code, and to tidy up at exit."""
    call = cast("PythonCall", attempt.command)
    # So that a crash in C code leaves a traceback too.
    faulthandler.enable()
    project = project or Project(call.root, call.sources)
    project.install()
    # Registered first so that it runs last, once threads and child processes have been joined.
    atexit.register(_finish, attempt, project, os.getpid())
    return project


def arguments_for(
    function: Callable[..., Any], call: PythonCall, scope: dict[str, Any], task: Callable[[], Task]
) -> dict[str, Any]:
    """Return the call's arguments, converted by the function's annotations, with `task` if it takes one."""
    annotations, others, scope = _plain_signature(function) or _signature(function, call.function, scope)
    arguments = {}
    for name, argument in call.arguments.items():
        try:
            arguments[name] = convert(decoded(argument), annotations.get(name, others), scope)
        except ConversionError as error:
            raise ConversionError(f"{call.function}(): {error.about(name)}") from None
    if "task" in annotations:
        arguments["task"] = task()
    return arguments


def _signature(function: Callable[..., Any], name: str, scope: Scope) -> _Signature:
    inner = _behind_decorators(function, name)
    parameters = {**parameters_of(function), **parameters_of(inner)}
    plain: Any = inspect.unwrap(inner.func if isinstance(inner, functools.partial) else inner)
    scope = getattr(plain.__init__ if isinstance(plain, type) else plain, "__globals__", scope)  # type: ignore[misc]
    others = [Any, *(each.annotation for each in parameters.values() if each.kind is each.VAR_KEYWORD)][-1]
    return {name: each.annotation for name, each in parameters.items()}, others, scope


def _plain_signature(function: Callable[..., Any]) -> _Signature | None:
    """Return an undecorated function's signature, or else None. It avoids `inspect`, which is slow in a fresh fork."""
    is_plain = type(function) is FunctionType and not function.__dict__
    if not is_plain or function.__code__.co_flags & inspect.CO_VARKEYWORDS:
        return None
    try:
        declared = function.__annotations__
    except Exception:
        # From Python 3.14 they are evaluated only now.
        return None
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {name: declared.get(name, Any) for name in names}, Any, function.__globals__


def _behind_decorators(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Return the function that decorators wrap. One made without functools.wraps holds it only in a closure."""
    if all(each.kind is not each.VAR_KEYWORD for each in parameters_of(function).values()):
        return function
    held = [function]
    for candidate in held:
        if getattr(candidate, "__name__", None) == name:
            return candidate
        for cell in getattr(candidate, "__closure__", None) or ():
            with contextlib.suppress(ValueError):
                if inspect.isfunction(inner := cell.cell_contents) and inner not in held:
                    held.append(inner)
    return function


def task_of(attempt: Attempt, *, first: bool) -> Task:
    """Return the `Task` to give to the user's code. The `first` process writes the live values of the others."""
    checkpoint = Path(attempt.checkpoint or f"{attempt.folder}/checkpoint")
    checkpoint.mkdir(parents=True, exist_ok=True)
    resources = attempt.resources
    task = Task(attempt.task, attempt.key, resources.cpus, resources.memory_mb, attempt.number, checkpoint)
    task._status = status = writer_for(f"{attempt.folder}/{STATUS}")
    if first:
        status.start()
    return task


def users_traceback(error: BaseException) -> str:
    """Return an error's traceback as text, without wf's own frames."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    chain, ours = [report], (*_OUR_FRAMES, importlib.__file__)
    for link in chain:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(ours)]
        chain += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    return "".join(report.format())


def _finish(attempt: Attempt, project: Project, pid: int) -> None:
    if os.getpid() != pid:
        return
    writer_for(f"{attempt.folder}/{STATUS}").close()
    project.remove_bootstrap()
    # joblib starts interpreters in a way of its own, and they import the real files.
    if ("joblib" in sys.modules or "loky" in sys.modules) and (edited := project.edited()):
        print(f"wf: {edited[0]} was edited, and joblib's workers may have read it", file=sys.__stderr__)
        os._exit(1)


if __name__ == "__main__":
    import msgspec

    from steps import attempt as frozen

    if len(sys.argv) != 2:
        sys.exit("usage: python -P -m steps.python.call ATTEMPT.json")
    unbuffer_output()
    sys.exit(run(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=frozen.Attempt)))
