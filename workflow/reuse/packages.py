"""Installed Python packages, known by the lists of files that their installers leave."""

import glob
import os
import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from steps.files import digest_of
from steps.observing.places import python_package

# wf's own process and its workers load these, whatever the step does.
OURS = frozenset({"wf_engine", "msgspec", "blake3", "psutil", "pip", "setuptools"})
_VARIES = re.compile(rb"\.pyc,|^\.\./|\.dist-info/")


class Package(NamedTuple):
    name: str
    version: str
    digest: str


class Packages:
    """Each folder is read once."""

    def __init__(self) -> None:
        self._installed = cache(_installed)
        self._record = cache(_record)
        self._package = cache(self._read)
        self._owners: dict[tuple[str, ...], Package | None] = {}

    def named(self, name: str, folders: Iterable[str]) -> Package | None:
        """From the first of the folders that has it."""
        found = (info for folder in folders if (info := self._installed(folder).get(name)))
        return next(map(self._package, found), None)

    def owner(self, path: str) -> Package | None:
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
