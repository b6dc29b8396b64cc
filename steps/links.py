"""Settling the links in a finished task's folder, so that its result holds when that folder and others move."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from steps.attempt import Attempt
from steps.companions import is_index, is_of_a_run, is_part
from steps.files import files_below

_LARGEST_SHEET = 1 << 26


class Links:
    """Settles the links in one task's folder. A link that only staged an input never becomes a copy of it."""

    def __init__(self, work: str, attempt: Attempt, outputs: Collection[str], links: Collection[str]) -> None:
        self._work, self._inside = work, os.path.realpath(work)
        self._results = results_of(attempt)
        self._outputs = sorted(outputs)
        self._links = links
        self._named = self._named_in_outputs() if attempt.track_all else []

    def settle(self) -> None:
        targets = {link: os.path.realpath(f"{self._work}/{link}") for link in self._links}
        for link, target in targets.items():
            if os.path.exists(target):
                os.unlink(f"{self._work}/{link}")
                self._replace(link, target)

    def _replace(self, link: str, target: str) -> None:
        path = f"{self._work}/{link}"
        if f"{target}/".startswith(f"{self._inside}/"):
            pointed = os.path.relpath(target, self._inside)
            others = [output for output in self._outputs if not _needs(output, link)]
            if others != self._outputs and any(_needs(other, pointed) for other in others):
                # The other output may be temp, and deleted.
                _duplicate(target, path, shares=True)
            else:
                os.symlink(os.path.relpath(target, os.path.dirname(f"{self._inside}/{link}")), path)
        elif any(_needs(output, link) for output in (*self._outputs, *self._named)):
            # A result is never written to again, so its bytes can be shared. A user's file may be.
            _duplicate(target, path, shares=target.startswith(self._results))
        elif not target.startswith(self._results):
            # One to another task's file would dangle or change once that task reran.
            os.symlink(target, path)

    def _named_in_outputs(self) -> list[str]:
        """Return the links that a sheet among the outputs may name, as the files of a table."""
        named: set[str] = set()
        for output in (output for output in self._outputs if not is_of_a_run(output.rpartition(".")[2])):
            path = f"{self._work}/{output}"
            for file in files_below(path, path) if output.endswith("/") and os.path.isdir(path) else [path]:
                if (
                    os.path.isfile(file)
                    and not os.path.islink(file)
                    and os.path.getsize(file) < _LARGEST_SHEET
                ):
                    text = Path(file).read_bytes()
                    named.update(one for one in self._links if os.fsencode(os.path.basename(one)) in text)
        return list(named)


def results_of(attempt: Attempt) -> str:
    """Return what the real paths in an attempt's results folder start with."""
    return os.path.realpath(attempt.folder).partition("/.wf/")[0] + "/"


def _duplicate(target: str, path: str, shares: bool) -> None:
    """Put a file or folder at `path`, with its times. If `shares`, files are hard links where that is allowed."""

    def duplicate(source: str, place: str) -> None:
        try:
            if shares:
                return os.link(os.path.realpath(source), place)
        except OSError:
            pass
        shutil.copy2(source, place)

    if os.path.isdir(target):
        shutil.copytree(target, path, copy_function=duplicate, ignore_dangling_symlinks=True)
    else:
        duplicate(target, path)


def _holds(output: str, path: str) -> bool:
    return output in (path, f"{path}/", "./") or (output.endswith("/") and path.startswith(output))


def _needs(output: str, path: str) -> bool:
    return (
        _holds(output, path)
        or output.startswith(f"{path}/")
        or is_index(path, output)
        or is_part(path, output)
    )
