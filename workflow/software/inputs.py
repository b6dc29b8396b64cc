"""Checking, before a run, that its input files and addresses can be had."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

from workflow.model.errors import Problem, abbreviate, plural
from workflow.model.names import is_url
from workflow.model.task import File
from workflow.software.downloads import why_not_fetchable

_MOST_LISTED, _MOST_SHOWN = 200, 5
# A password, even one whose slashes make the address malformed.
_AFTER_USER = re.compile(r":(?!//|\d+/).*@")


def input_problems(
    files: Sequence[File], sheets: Sequence[File], archived: Collection[str], results: str | None
) -> Iterator[Problem]:
    """Yield errors for files that cannot be read and are not `archived`, and for files or sheets among the results."""
    own = _among_results([*sheets, *files], os.path.realpath(results)) if results else {}
    yield from islice(own.values(), _MOST_SHOWN)
    yield from _missing(file for file in files if file.path not in own and file.path not in archived)


def _among_results(files: Iterable[File], results: str) -> dict[str, Problem]:
    """Return errors, by path, for inputs in or around the results. A path makes no edge, so no task would wait."""
    real_folder = cache(lambda folder: os.path.join(os.path.realpath(folder), ""))
    inside, found = f"{results}/", {}
    for file in (file for file in files if file.tracked and not is_url(file.path)):
        folder, _, name = file.path.rpartition("/")
        real = f"{real_folder(folder or '/')}{name}/"
        if real.startswith(inside):
            step = real.removeprefix(inside).partition("/")[0]
            hint = f"refer to the output, as in ${{{{ {step or 'step'}.NAME }}}}; or copy the file elsewhere"
            found[file.path] = Problem(
                f"the input {file.path} is among this run's results", file.named_at, hint
            )
        elif inside.startswith(real):
            hint = "name the files that the step reads, or put the results elsewhere with -o"
            found[file.path] = Problem(f"the input {file.path} holds this run's results", file.named_at, hint)
    return found


def _missing(files: Iterable[File]) -> Iterator[Problem]:
    absent = [file for file in files if not os.access(file.path, os.R_OK)]
    urls = [file for file in reversed(absent) if is_url(file.path)]
    for why, file in {why_not_fetchable(file.path): file for file in urls}.items():
        if why:
            yield Problem(f"{_AFTER_USER.sub(':***@', file.path)} cannot be fetched", file.named_at, why)
    if local := [file for file in absent if not is_url(file.path)]:
        hint = "a relative path is relative to the file that it is written in"
        if (at := local[0].named_at) and not at.column:
            hint = "a path starts from the folder of its sheet; to start from the pipeline's, give the table `base: .`"
        if "may not" in _fault(local[0].path):
            hint = "ask its owner for access"
        elif re.search(r"/(ftp|www)\.[^/]+\.[a-z]+/", local[0].path):
            hint = "an address needs its scheme, such as ftp://"
        if len(local) == 1:
            yield Problem(f"the input {local[0].path} {_fault(local[0].path)}", local[0].named_at, hint)
        else:
            named = [(file.named_at, file.path) for file in local if file.named_at]
            lines = [f"{at.file}:{at.line}: {path} {_fault(path)}" for at, path in named]
            listed = abbreviate(lines, _MOST_LISTED, "\n    ")
            message = f"{plural(len(local), 'input')} cannot be read:\n    {listed}"
            yield Problem(message, local[0].named_at, hint)


def _fault(path: str) -> str:
    try:
        os.stat(path)
    except PermissionError:
        return "is in a folder that you may not enter"
    except OSError:
        return "is a broken link" if os.path.islink(path) else "does not exist"
    return "may not be read by you"
