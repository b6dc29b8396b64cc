"""The files through which a controller and the worker in one cluster job talk.

jobs/NAME/ holds the files of one submission, which is one job or an array of them. Markers go to
jobs/inbox/, so that the controller learns of all its jobs from one listing.
"""

import os
from contextlib import suppress
from enum import StrEnum

from msgspec import Struct

from steps.attempt import Attempt

INBOX = "inbox"


class Order(Struct, frozen=True):
    """What one job is to run, one attempt after another."""

    attempts: list[Attempt]
    grace: float


class Mark(StrEnum):
    STARTED = "started"
    # The record has been written.
    ENDED = "ended"
    # The task's processes have ended, and there will be no record.
    STOPPED = "stopped"


class JobFiles:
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

    def marker(self, position: int, mark: Mark) -> str:
        return f"{self._inbox}/{self.key}.{position}.{mark}"

    def claim(self, position: int) -> bool:
        """Whoever is first decides: the worker to run the attempt, or the controller to take it back.

        The attempt's own folder cannot serve, since it is removed once its results are published.
        """
        try:
            touch(self._claim(position), os.O_EXCL)
        except (FileExistsError, FileNotFoundError):
            return False
        return True

    def reclaim(self, position: int) -> bool:
        """A controller's claim is a folder, so that the next one knows it from a worker's."""
        with suppress(FileExistsError, FileNotFoundError):
            os.mkdir(self._claim(position))
        return os.path.isdir(self._claim(position))

    def _claim(self, position: int) -> str:
        return f"{self._stem}.{position}.claim"


def touch(path: str, flags: int = 0) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o666))
