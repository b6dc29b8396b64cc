"""The single thread: one task at a time."""

from schedulers.local.lane import LocalLane
from steps.attempt import Attempt


class SingleThread(LocalLane):
    def _has_room(self, attempt: Attempt, running: list[Attempt]) -> bool:
        return False
