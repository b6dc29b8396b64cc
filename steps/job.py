"""The files through which a controller and the worker in one cluster job talk.

jobs/NAME/ holds the files of one submission, which is one job or an array of them. Markers go to
jobs/inbox/, so that the controller learns of all its jobs from one listing.
"""

import os
from contextlib import suppress
from enum import StrEnum

import msgspec
from msgspec import Struct

from steps.attempt import Attempt
from steps.files import read_start, write_atomically

INBOX = "inbox"
# What a job's script takes from the submitter, so that the worker's Python starts.
PYTHON_NEEDS = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "LANG", "LC_ALL")


class Order(Struct, frozen=True):
    """The attempts that one job is to run in turn, and the terms on which it does."""

    attempts: list[Attempt]
    # The seconds that it may wait for late files.
    grace: float
    # As the back end's attributes of these names.
    starts_clean: bool = False
    limits_address_space: bool = False
    # The submitter's soft ulimits, by their names in `resource`. The job's own are raised to them.
    ulimits: dict[str, int] = {}
    umask: int = 0o022
    # For a job that shares no folder with the controller: the address of the results' own folder, and the
    # folders that the job needs for its copies.
    address: str = ""
    folders: list[str] = []
    # Whether the worker, when it has run these, waits a moment for more.
    refills: bool = False


class Mark(StrEnum):
    """The news that a worker gives of an attempt, as the suffix of an empty marker file."""

    STARTED = "started"  # The attempt has begun to run.
    ENDED = "ended"  # The record has been written.
    STOPPED = "stopped"  # The task's processes have ended, and there will be no record.


class JobFiles:
    """The paths of one job's files, and the claims that give each attempt to only one side."""

    def __init__(self, batch_folder: str, index: int) -> None:
        root, name = os.path.split(batch_folder)
        self.key = f"{name}.{index}"
        self._stem = f"{batch_folder}/{index}"
        self._inbox = f"{root}/{INBOX}"
        self.order = f"{self._stem}.json"
        self.environment = f"{self._stem}.env"
        # The worker's own output. It touches this file to show that it lives.
        self.log = f"{self._stem}.log"
        # Asks the worker to stop, even when the scheduler cannot be reached.
        self.cancel = f"{self._stem}.cancel"
        # Made by the first worker, and holds the megabytes that the job was given, if it can tell.
        self.begun = f"{self._stem}.begun"
        # Made by any later one: the scheduler has started the job again.
        self.again = f"{self._stem}.again"

    def read_order(self) -> Order:
        with open(self.order, "rb") as file:
            return msgspec.json.decode(file.read(), type=Order)

    def begin(self, memory_mb: int | None) -> bool:
        """Note that a worker has started. Return False if it is not the job's first."""
        try:
            with open(self.begun, "x") as file:
                file.write(str(memory_mb or ""))
        except FileExistsError:
            touch(self.again)
            return False
        return True

    def memory_mb(self) -> int | None:
        return int(read_start(self.begun) or 0) or None

    def marker(self, position: int, mark: Mark) -> str:
        return f"{self._inbox}/{self.key}.{position}.{mark}"

    def mark(self, position: int, mark: Mark) -> None:
        """Tell the controller of an attempt."""
        if mark is Mark.STARTED:
            touch(self.marker(position, mark))
        else:
            with suppress(FileNotFoundError):
                os.rename(self.marker(position, Mark.STARTED), self.marker(position, mark))

    def claim(self, position: int) -> bool:
        """Claim an attempt for the worker. Return False if the controller or another worker was first.

        The attempt's own folder cannot serve as the claim, since it is removed once its result is committed.
        """
        try:
            touch(self._claim(position), os.O_EXCL)
        except (FileExistsError, FileNotFoundError):
            return False
        return True

    def reclaim(self, position: int) -> bool:
        """Claim an attempt for the controller, or return False. This claim is a folder, and a worker's a file."""
        with suppress(FileExistsError, FileNotFoundError):
            os.mkdir(self._claim(position))
        return os.path.isdir(self._claim(position))

    def refill(self, position: int, attempts: list[Attempt]) -> bool:
        """Add attempts to the job, from this position on. Return False if the worker has declined any more."""
        # Over NFS, a `mkdir` that was sent twice fails although it has worked.
        with suppress(OSError):
            write_atomically(self.refill_order(position), msgspec.json.encode(attempts))
            os.mkdir(self.refill_claim(position))
        return self.was_refilled(position)

    def decline_refill(self, position: int) -> bool:
        """Refuse any attempts from this position on. Return False if the controller was first."""
        try:
            touch(self.refill_claim(position), os.O_EXCL)
        except OSError as error:
            return not isinstance(error, FileExistsError | IsADirectoryError)
        return True

    def was_refilled(self, position: int) -> bool:
        return os.path.isdir(self.refill_claim(position))

    def read_refill(self, position: int) -> list[Attempt]:
        with open(self.refill_order(position), "rb") as file:
            return msgspec.json.decode(file.read(), type=list[Attempt])

    def refill_order(self, position: int) -> str:
        return f"{self._stem}.{position}.more.json"

    def refill_claim(self, position: int) -> str:
        """Return what the controller makes as a folder to refill the job, or the worker as a file to leave."""
        return f"{self._stem}.{position}.more"

    def _claim(self, position: int) -> str:
        return f"{self._stem}.{position}.claim"


def touch(path: str, flags: int = 0) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o666))
