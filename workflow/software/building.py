"""Building something once, in a folder that several projects may share.

A conda environment cannot be moved, so each try has a folder of its own and stays there. The link
`ready` names the one that was finished.
"""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

from msgspec import Struct

from steps.attempt import LOG
from steps.files import digest_of
from steps.folders import remove_tree
from steps.run.logs import log_tail
from workflow.model.errors import PipelineError
from workflow.model.software import InstallDirs, ProvisionError
from workflow.state.layout import Layout
from workflow.state.lock import Lock

_POLL_SECONDS = 0.25
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Build(Struct, frozen=True):
    """An environment or image to build in `folder`. `make` builds it under a lock, unless it is finished."""

    label: str
    folder: str
    # Given an empty folder, returns the command that builds in it.
    prepare: Callable[[str], Sequence[str]]

    def finished(self) -> str | None:
        return finished_in(self.folder)

    def make(self, progress: Callable[[str], None], stop: Event) -> None:
        while not self.finished():
            try:
                lock = Lock(Layout(self.folder), progress, sets_umask=False)
            except PipelineError:
                progress("waiting for another run, which is building it")
                if stop.wait(_POLL_SECONDS):
                    raise ProvisionError("cancelled") from None
                continue
            try:
                self._build(f"try-{lock.run}", progress, stop)
            finally:
                lock.release()

    def _build(self, name: str, progress: Callable[[str], None], stop: Event) -> None:
        # A builder that was taken for dead may wake. Without its link it cannot publish, so in this order
        # no try is both removed and published.
        earlier = list(Path(self.folder).glob("try-*"))
        for link in Path(self.folder).glob("pending-*"):
            link.unlink(missing_ok=True)
        if self.finished():
            return
        for abandoned in earlier:
            remove_tree(str(abandoned))
        progress(f"building in {self.folder}")
        own, pending = f"{self.folder}/{name}", f"{self.folder}/pending-{name}"
        os.symlink(name, pending)
        os.mkdir(own)
        try:
            run_builder(self.prepare(own), own, progress, stop)
        except ProvisionError as error:
            os.replace(f"{own}/{LOG}", log := f"{self.folder}/failed.log")
            remove_tree(own)
            raise ProvisionError(f"{error}\nAll that it printed is in {log}") from None
        with suppress(FileNotFoundError):
            os.replace(pending, f"{self.folder}/ready")


def finished_in(folder: str) -> str | None:
    """Return the finished build in a folder, or None if there is none yet."""
    ready = f"{folder}/ready"
    return os.path.realpath(ready) if os.path.isdir(ready) else None


def build_folder(dirs: InstallDirs, kind: str, recipe: str) -> str:
    """Return the folder for a recipe's build. Its name depends on where it is, since a build cannot be moved."""
    root = os.path.realpath(f"{dirs.store or dirs.own}/software")
    system = os.uname()
    digest = digest_of(os.fsencode(f"{root} {system.sysname} {system.machine} {recipe}"))
    return f"{root}/{kind}-{digest[:16]}"


def run_builder(words: Sequence[str], folder: str, progress: Callable[[str], None], stop: Event) -> None:
    """Run a build command, passing its latest line to `progress`. Raises if it fails or `stop` is set."""
    with open(f"{folder}/{LOG}", "wb") as log:
        process = subprocess.Popen(
            words, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    while process.poll() is None:
        if stop.wait(_POLL_SECONDS):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise ProvisionError("cancelled")
        for line in _last_words(folder)[-1:]:
            progress(line.strip()[:100])
    if code := process.returncode:
        ending = f"exit status {code}" if code > 0 else f"it was killed by signal {-code}"
        raise ProvisionError("\n  ".join([ending, *_last_words(folder)]))


def _last_words(folder: str) -> list[str]:
    lines = (_ESCAPES.sub("", line) for line in log_tail(folder))
    return [line for line in lines if any(map(str.isalnum, line))]
