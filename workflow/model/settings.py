"""What a profile makes of a step whose pipeline is not written in YAML."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from steps.attempt import Kind
from workflow.model.errors import Position, Problem, Problems
from workflow.model.frontend import Setting
from workflow.model.records import Manifest
from workflow.model.software import Software
from workflow.model.task import Value


class StepSettings(Struct):
    """A step's keys, with the profile's laid over them. `recipe` is what they add to its fingerprint."""

    resources: dict[str, Value]
    env: dict[str, str]
    kind: Kind
    retries: int
    pack: int | None
    software: Software | None
    recipe: Manifest
    shown: Mapping[str, Setting]


class Configure(Protocol):
    """Lays a profile over steps."""

    def __call__(self, step: str, at: Position, keys: Mapping[str, str], problems: Problems) -> StepSettings:
        """Return a step's settings, given its own `container` and `retries` as text."""

    def chooses_software(self, step: str) -> bool:
        """Return whether the step's own `container` would not count."""

    def unused(self, steps: Sequence[str]) -> Iterable[Problem]:
        """Return warnings for the profile's `steps` that have picked none of these."""
