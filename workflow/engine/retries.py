"""What follows each kind of failure. No I/O."""

from dataclasses import dataclass

from msgspec.structs import replace

from steps.attempt import Failure, Outcome, Resources
from workflow.model.records import Needs

# A lost job is not the task's fault, nor is a site's default for memory, so these use none of its `retries`.
RESUBMISSIONS = 3
_USUAL_DEFAULT_MB = 1024
_RETRIED = (Failure.COMMAND, Failure.OUTPUT, Failure.MEMORY, Failure.TIME, Failure.SYSTEM)


@dataclass(slots=True)
class Tries:
    number: int = 1
    free: int = 0

    def again(self, failure: Failure, retries: int, sets_memory: bool) -> bool:
        is_free = failure is Failure.LOST or (failure is Failure.MEMORY and not sets_memory)
        if is_free and self.free < RESUBMISSIONS:
            self.free += 1
        elif failure in _RETRIED and self.number <= retries:
            self.number += 1
        else:
            return False
        return True


def doubled(task: str, asked: Resources, had: Resources, outcome: Outcome) -> Needs | None:
    failure, memory_mb, seconds = outcome.failure, had.memory_mb, had.seconds
    if failure is Failure.MEMORY:
        memory_mb = memory_mb or max(_USUAL_DEFAULT_MB, round(outcome.usage.peak_mb or 0))
        return Needs(task, (asked.memory_mb, asked.seconds), 2 * memory_mb, seconds)
    if failure is Failure.TIME and seconds:
        return Needs(task, (asked.memory_mb, asked.seconds), memory_mb, 2 * seconds)
    return None


def with_needs(asked: Resources, first_asked: Resources, needs: Needs | None) -> Resources:
    """A request that the user has changed since is taken as it is."""
    if needs and needs.memory_mb and needs.asked[0] == first_asked.memory_mb:
        asked = replace(asked, memory_mb=max(asked.memory_mb or 0, needs.memory_mb))
    if needs and needs.seconds and asked.seconds and needs.asked[1] == first_asked.seconds:
        asked = replace(asked, seconds=max(asked.seconds, needs.seconds))
    return asked
