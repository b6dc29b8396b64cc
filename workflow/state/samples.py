"""What finished tasks used, as `memory: auto` and `time: auto` learn from it, and its sharing through the store."""

import os
from collections.abc import Sequence
from contextlib import suppress
from glob import escape, glob
from pathlib import Path

import msgspec
from msgspec import Struct

from steps.files import digest_of, write_atomically
from workflow.model.records import Needs, Result
from workflow.model.task import Step

# Only so many of a step's latest samples count.
MOST_SAMPLES = 200


class Sample(Struct, frozen=True, omit_defaults=True):
    """One task that succeeded. Other versions of wf read these: add fields with defaults, and remove none."""

    began: float
    input_bytes: int
    cpus: int
    seconds: float
    peak_mb: float | None = None
    reserved_mb: float | None = None
    # What it was given, and the memory with which it had failed before.
    had_mb: int | None = None
    had_seconds: int | None = None
    ran_out_of_mb: int = 0


def sample_of(result: Result, needs: Needs | None) -> Sample | None:
    """Return a result's sample, or None if it is an older one, for which the size of the inputs was not noted."""
    if not (grant := result.grant) or grant.input_bytes is None:
        return None
    usage, ran_out_of_mb = result.usage, ((needs and needs.memory_mb) or 0) // 2
    used = usage.wall_seconds, usage.peak_mb, usage.reserved_mb
    return Sample(
        grant.began, grant.input_bytes, grant.cpus, *used, grant.memory_mb, grant.seconds, ran_out_of_mb
    )


class SharedSamples:
    """The samples in a store: a folder for each step's name and code, in which each project writes only its own file."""

    def __init__(self, store: str, results: str) -> None:
        self._folder, self._own = f"{store}/usage", f"{digest_of(os.fsencode(results))}.json"

    def _folder_of(self, step: Step) -> str:
        return f"{self._folder}/{step.name.rpartition('.')[2]}-{digest_of(os.fsencode(step.code))}"

    def of_others(self, step: Step) -> list[Sample]:
        samples = []
        for path in map(Path, glob(f"{escape(self._folder_of(step))}/*.json")):
            # They are only hints, so one that cannot be read is passed over.
            with suppress(OSError, msgspec.DecodeError):
                samples += (
                    []
                    if path.name == self._own
                    else msgspec.json.decode(path.read_bytes(), type=list[Sample])
                )
        return samples

    def put(self, step: Step, samples: Sequence[Sample]) -> None:
        os.makedirs(folder := self._folder_of(step), exist_ok=True)
        write_atomically(f"{folder}/{self._own}", msgspec.json.encode(samples[-MOST_SAMPLES:]))
