"""The versions of programs, as they or their package managers state them."""

import glob
import os
import platform
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

_PATIENCE_SECONDS = 3
_MOST_BYTES = 1 << 14
_VERSION = re.compile(r"\d+\.\d+")
_WANTS_SUBCOMMAND = re.compile(r"(unrecogni[sz]ed|unknown|invalid) (sub)?command", re.IGNORECASE)


class Versions:
    """Each is found once. Only a program that a step names in `tools` is ever run to ask it."""

    def __init__(self, asks: bool = True) -> None:
        """Unless it `asks`, as in a dry run, no version is known."""
        self._asks = asks
        self._known: dict[tuple[str, int, bool], str] = {}
        self._lock = threading.Lock()

    def prepare(self, tools: Iterable[str]) -> None:
        """Ask these in the background, so that the answers are there when the first task ends."""
        paths = list(tools)
        threading.Thread(target=lambda: [self.of(path, True) for path in paths]).start()

    def of(self, program: str, may_ask: bool) -> str:
        """Empty if it is not known."""
        try:
            key = program, os.stat(program).st_mtime_ns, may_ask
        except OSError:
            return ""
        with self._lock:
            if self._asks and key not in self._known:
                self._known[key] = (may_ask and stated_version(program)) or _package_version(program)
            return self._known.get(key, "")


@cache
def system_version() -> str:
    with suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {platform.machine()}"
    return f"{platform.system()}, {platform.machine()}"


def r_package_version(path: str) -> str:
    """For the code of an installed R package: its name and version."""
    if path.endswith(".rdb"):
        with suppress(OSError):
            package = Path(path).parent.parent
            if found := re.search(rb"^Version: *(\S+)", (package / "DESCRIPTION").read_bytes(), re.MULTILINE):
                return f"{package.name} {found[1].decode(errors='replace')}"
    return ""


def stated_version(program: str) -> str:
    with suppress(subprocess.TimeoutExpired, OSError):
        status, lines = _ask(program, "--version")
        if status and any(map(_WANTS_SUBCOMMAND.search, lines)):
            # Such as bwa, which run bare prints its usage. Any other might take that as the word to start work.
            status, lines = _ask(program)
        name = re.escape(os.path.basename(program))
        labelled = re.compile(rf"\s*(version|{name}):? +v?\d+\.\d", re.IGNORECASE)
        stated = [line for line in lines if labelled.match(line) or (status == 0 and _VERSION.search(line))]
        return stated[0].strip()[:120] if stated else ""
    return ""


def _package_version(program: str) -> str:
    """Of the conda, Debian or RPM package that it came in."""
    prefix, _, name = program.rpartition("/bin/")
    with suppress(subprocess.TimeoutExpired, OSError):
        for record in glob.glob(f"{glob.escape(prefix)}/conda-meta/*.json"):
            if os.fsencode(f'"bin/{name}"') in Path(record).read_bytes():
                return os.path.basename(record).removesuffix(".json")
        if not (real := os.path.realpath(program)).startswith("/usr/") or real.startswith("/usr/local/"):
            return ""
        status, lines = 1, list[str]()
        if shutil.which("dpkg-query"):
            status, lines = _ask("dpkg-query", "--search", real)
            if status == 0:
                package = lines[-1].partition(": ")[0]
                status, lines = _ask("dpkg-query", "--show", "--showformat=${Package} ${Version}", package)
        elif shutil.which("rpm"):
            status, lines = _ask("rpm", "--query", "--file", real)
        return lines[0] if status == 0 and lines else ""
    return ""


def _ask(*command: str) -> tuple[int, list[str]]:
    # In a folder of its own, in case it takes the option for the name of an output.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, tempfile.TemporaryFile() as said:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=said,
            stderr=said,
            cwd=folder,
            start_new_session=True,
        )
        try:
            status = process.wait(_PATIENCE_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        said.seek(0)
        return status, said.read(_MOST_BYTES).decode(errors="replace").splitlines()
