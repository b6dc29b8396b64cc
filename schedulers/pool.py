"""The thread pool: as many tasks as this host's CPUs and memory admit."""

from collections.abc import Mapping

from msgspec.structs import replace

from schedulers.host import usable_cpus, usable_memory_mb
from schedulers.local import LocalLane
from schedulers.protocol import Listener
from steps.attempt import Attempt, Kind, Resources


class ThreadPool(LocalLane):
    def __init__(
        self,
        cpus: int | None = None,
        memory_mb: int | None = None,
        *,
        environment: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        listener: Listener | None = None,
    ) -> None:
        super().__init__(environment=environment, secrets=secrets, listener=listener)
        self.cpus = cpus or usable_cpus()
        self.memory_mb = memory_mb or usable_memory_mb()

    def grant(self, kind: Kind, asked: Resources) -> Resources:
        """What a task gets here: no more than the pool has, and every CPU if it is exclusive."""
        cpus = self.cpus if kind is Kind.EXCLUSIVE else min(asked.cpus, self.cpus)
        memory_mb = asked.memory_mb and min(asked.memory_mb, self.memory_mb)
        return replace(asked, cpus=cpus, memory_mb=memory_mb)

    def _enqueue(self, attempts: list[Attempt]) -> None:
        super()._enqueue([replace(one, resources=self.grant(one.kind, one.resources)) for one in attempts])

    def _has_room(self, attempt: Attempt, running: list[Attempt]) -> bool:
        together = [attempt.resources, *(other.resources for other in running)]
        return (
            sum(resources.cpus for resources in together) <= self.cpus
            and sum(resources.memory_mb or 0 for resources in together) <= self.memory_mb
        )
