"""The versions of programs and packages, as they or their package managers state them."""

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
from typing import NamedTuple

from steps.files import digest_of
from steps.observing.places import python_package

_PATIENCE_SECONDS = 3
_MOST_BYTES = 1 << 14
_VERSION = re.compile(r"\d+\.\d+")
_WANTS_SUBCOMMAND = re.compile(r"(unrecogni[sz]ed|unknown|invalid) (sub)?command", re.IGNORECASE)

# wf's own process and its workers load these, whatever the step does.
OURS = frozenset({"wf_engine", "msgspec", "blake3", "psutil", "pip", "setuptools"})
_VARIES = re.compile(rb"\.pyc,|^\.\./|\.dist-info/")


class Versions:
    """Finds the versions of programs, each once. Only one that a step names in `tools` is ever run to ask it."""

    def __init__(self, asks: bool = True) -> None:
        """In a dry run `asks` is false, and no version is found."""
        self._asks = asks
        self._known: dict[tuple[str, int, bool], str] = {}
        self._lock = threading.Lock()

    def prepare(self, tools: Iterable[str]) -> None:
        """Ask these programs in the background, so that the answers are there when the first task ends."""
        paths = list(tools)
        threading.Thread(target=lambda: [self.of(path, True) for path in paths]).start()

    def of(self, program: str, may_ask: bool) -> str:
        """Return a program's version, or "" if it is not known. `may_ask` allows running it with --version."""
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
    """Return the name and version of the R package whose code is in this file; otherwise ""."""
    if path.endswith(".rdb"):
        with suppress(OSError):
            package = Path(path).parent.parent
            if found := re.search(rb"^Version: *(\S+)", (package / "DESCRIPTION").read_bytes(), re.MULTILINE):
                return f"{package.name} {found[1].decode(errors='replace')}"
    return ""


def stated_version(program: str) -> str:
    """Run a program with --version, and return the line that gives its version, or ""."""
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
    """Return the name and version of the conda, Debian or RPM package that a program came in, or ""."""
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


class Package(NamedTuple):
    """An installed Python distribution. `digest` is of its files' names and hashes, as its installer listed them."""

    name: str
    version: str
    digest: str


class Packages:
    """Finds installed Python distributions, reading each site-packages folder once."""

    def __init__(self) -> None:
        self._installed = cache(_installed)
        self._record = cache(_record)
        self._package = cache(self._read)
        self._owners: dict[tuple[str, ...], Package | None] = {}

    def named(self, name: str, folders: Iterable[str]) -> Package | None:
        """Return the distribution of this name in the first of the folders that has one."""
        found = (info for folder in folders if (info := self._installed(folder).get(name)))
        return next(map(self._package, found), None)

    def owner(self, path: str) -> Package | None:
        """Return the distribution that installed a file."""
        folder, top = python_package(path)
        inside = path[len(folder) + 1 :]
        # A namespace package has several.
        key = folder, *inside.split("/")[:2]
        if key not in self._owners:
            installed, row = self._installed(folder), b"\n" + os.fsencode(inside) + b","
            likeliest_first = sorted(installed, key=lambda name: name != top.lower())
            found = (installed[name] for name in likeliest_first if row in self._record(installed[name]))
            self._owners[key] = next(map(self._package, found), None)
        return self._owners[key]

    def _read(self, info: str) -> Package:
        rows = sorted(row for row in self._record(info).splitlines() if not _VARIES.search(row))
        return Package(*_name_and_version(info), digest_of(b"\n".join(rows)))


def _name_and_version(info: str) -> tuple[str, str]:
    name, _, version = os.path.basename(info).removesuffix(".dist-info").rpartition("-")
    return re.sub(r"[-.]", "_", name).lower(), version


def _installed(folder: str) -> dict[str, str]:
    return {_name_and_version(info)[0]: info for info in glob.glob(f"{glob.escape(folder)}/*.dist-info")}


def _record(info: str) -> bytes:
    try:
        with open(f"{info}/RECORD", "rb") as file:
            return b"\n" + file.read()
    except OSError:
        return b""
