"""What the lanes on this host share, and the simplest of them, the single thread."""

import heapq
import itertools
import os
import threading
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from queue import SimpleQueue

from schedulers.local.gpus import local_devices, with_devices
from schedulers.protocol import Ended, Listener, Notice, Scheduler, Started
from steps.attempt import CANCELLED, Attempt, Failure, Outcome
from steps.run.execute import Execution, Runner
from steps.run.launch import Refused


class LocalLane(Scheduler):
    """A scheduler each of whose threads supervises one process on this host.

    Attempts start strictly by priority, so that a wide one is not starved by narrow ones.
    """

    def __init__(
        self,
        *,
        environment: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        listener: Listener | None = None,
        gpus: Sequence[str] = (),
    ) -> None:
        super().__init__(listener)
        self._named_gpus = gpus
        self._environment = os.environ if environment is None else environment
        self._secrets = secrets
        self._lock = threading.Lock()
        self._queue: list[tuple[float, int, Attempt]] = []
        self._arrivals = itertools.count()
        self._running: dict[str, tuple[Attempt, Execution]] = {}
        self._threads: list[threading.Thread] = []
        # Threads are kept for later tasks: along a chain of small ones, each start would add to the wait.
        self._idle = 0
        self._admitted: SimpleQueue[tuple[Attempt, Execution] | None] = SimpleQueue()

    @cached_property
    def _devices(self) -> list[str]:
        return local_devices(self._named_gpus, self._environment)

    @abstractmethod
    def _has_room(self, attempt: Attempt, running: list[Attempt]) -> bool:
        """Return whether `attempt` may start beside `running`, which is never empty."""

    def _with_ranks_placed(self, attempt: Attempt, running: list[Attempt]) -> Attempt | None:
        """Return an MPI attempt with hosts for its ranks, or None to wait. By default the launch places them."""
        return attempt

    def _open(self) -> None:
        self._runner = Runner(self._environment, lambda text: self._post(Notice(text)), self._secrets)

    def _close(self, detach: bool) -> None:
        self._cancel(None)
        for _ in self._threads:
            self._admitted.put(None)
        for thread in self._threads:
            thread.join()
        self._runner.close()

    def _enqueue(self, attempts: list[Attempt]) -> None:
        with self._lock:
            for attempt in attempts:
                heapq.heappush(self._queue, (-attempt.priority, next(self._arrivals), attempt))
            self._hand_out()

    def _cancel(self, tasks: Collection[str] | None) -> None:
        with self._lock:
            dropped = [entry[2] for entry in self._queue if tasks is None or entry[2].task in tasks]
            self._queue = [entry for entry in self._queue if tasks is not None and entry[2].task not in tasks]
            heapq.heapify(self._queue)
            running = [entry[1] for name, entry in self._running.items() if tasks is None or name in tasks]
            self._hand_out()
        for execution in running:
            execution.cancel()
        for attempt in dropped:
            self._post(Ended(attempt, CANCELLED))

    def _admit(self) -> tuple[Attempt, Execution] | None:
        """Move the most urgent attempt from the queue to the running set and return it, if it fits."""
        if not self._queue:
            return None
        attempt = self._queue[0][2]
        running, refusal = [entry[0] for entry in self._running.values()], None
        if attempt.mpi:
            try:
                if not (placed := self._with_ranks_placed(attempt, running)):
                    return None
                attempt = placed
            except Refused as error:
                refusal = str(error)
        if (gpus := attempt.resources.gpus) and gpus > len(self._devices):
            refusal = f"it asks for `gpus: {gpus}`, and this host has {len(self._devices)}"
        elif gpus:
            if not (equipped := with_devices(attempt, self._devices, running)):
                return None
            attempt = equipped
        if running and not self._has_room(attempt, running):
            return None
        heapq.heappop(self._queue)
        self._running[attempt.task] = entry = attempt, self._runner.execution(attempt, refusal)
        return entry

    def _hand_out(self) -> None:
        while entry := self._admit():
            self._admitted.put(entry)
            if self._idle:
                self._idle -= 1
            else:
                self._threads.append(threading.Thread(target=self._work, name="wf-lane", daemon=True))
                self._threads[-1].start()

    def _work(self) -> None:
        entry = None
        while entry := entry or self._admitted.get():
            attempt, execution = entry
            self._post(Started(attempt))
            try:
                os.mkdir(attempt.folder)
                outcome = execution.run()
            except Exception as error:  # Whatever went wrong, the attempt must end or the run would hang.
                outcome = Outcome(Failure.SYSTEM, str(error))
            with self._lock:
                del self._running[attempt.task]
                # Under the lock, so that the next task is never counted as running beside this one.
                self._post(Ended(attempt, outcome))
                if entry := self._admit():
                    self._hand_out()
                else:
                    self._idle += 1


class SingleThread(LocalLane):
    """The lane that runs one task at a time."""

    def _has_room(self, attempt: Attempt, running: list[Attempt]) -> bool:
        return False
