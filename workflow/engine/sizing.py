"""What each attempt asks for: the step's request, what `auto` has learned, and more after running out."""

import os
import signal
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from schedulers.combined import Lane
from steps.attempt import LOG, Attempt, Failure, Outcome, Resources
from steps.files import digest_of
from steps.run.logs import FAILED_ALLOCATION, tail
from workflow.engine.estimates import MANY, Estimate, rounded_up
from workflow.engine.lanes import Lanes
from workflow.model.errors import plural
from workflow.model.frontend import Frontend
from workflow.model.records import Needs, Result
from workflow.model.resources import asked_resources, capped, learned_keys
from workflow.model.task import Step, Task
from workflow.model.units import show_memory, show_seconds
from workflow.state.journal import Journal
from workflow.state.samples import MOST_SAMPLES, Sample, SharedSamples, sample_of

# What a job is taken to have had, if it ran out of memory with none asked for and the site does not tell.
_USUAL_DEFAULT_MB = 1024
# How programs end that do not check whether an allocation worked.
_CRASHES = {code for number in (signal.SIGSEGV, signal.SIGABRT) for code in (-number, 128 + number)}

InputBytes = Callable[[Task], int]


class Sizer:
    """Works out the resources of a run's attempts, and learns from those that end."""

    def __init__(
        self, frontend: Frontend, journal: Journal, lanes: Lanes, results: str, notify: Callable[[str], None]
    ) -> None:
        self._most, self._journal, self._lanes, self._notify = frontend.site.most, journal, lanes, notify
        self._shared = SharedSamples(frontend.site.store, results) if frontend.site.store else None
        # Now, because a result that is outdated leaves the journal's list before its task is sized.
        self._results: defaultdict[str, list[Result]] = defaultdict(list)
        sized = {name for name, step in frontend.steps.items() if step.resources.keys() & {"memory", "time"}}
        for result in chain(journal.results.values(), *journal.stale.values()) if sized else ():
            if (step := result.task.partition("/")[0]) in sized:
                self._results[step].append(result)
        # Of the steps that have `auto`, by name: this project's samples, other projects', and estimates by CPUs.
        self._steps: dict[str, Step] = {}
        self._own: dict[str, list[Sample]] = {}
        self._others: dict[str, list[Sample]] = {}
        self._estimates: defaultdict[str, dict[int, Estimate]] = defaultdict(dict)
        # For a step whose estimate the scheduler has refused: the most that one of its tasks has been given.
        self._ceilings: dict[str, Resources] = {}
        self._clamped: set[str] = set()
        # The tasks that go without what an earlier run found them to need, since the scheduler refused it.
        self._refused: set[str] = set()

    def learns(self, task: Task) -> set[str]:
        """Return those of "memory" and "time" that are `auto` for a task. Off a cluster, nothing needs a `time`."""
        keys = learned_keys(task)
        return keys - {"time"} if keys and not self._is_job(task) else keys

    def samples_for(self, task: Task) -> int:
        """Return how many samples there are to size a task by."""
        return self._estimate(task, asked_resources(task)).samples

    def resources(self, task: Task, number: int, input_bytes: InputBytes) -> Resources:
        size = cache(partial(input_bytes, task))
        asked = self._asked(task, number, size)
        if keys := self.learns(task):
            asked = self._learned(task, asked, keys, size())
        if (needs := self._needs(task)) and task.name not in self._refused:
            asked = with_needs(asked, self._asked(task, 1, size), needs, "time" in keys)
        asked = capped(asked, self._most)
        granted = self._lanes.scheduler.grant(task.step.kind, asked)
        is_cut = granted.cpus < asked.cpus or (granted.memory_mb != asked.memory_mb and "memory" not in keys)
        if is_cut and task.step.name not in self._clamped:
            self._clamped.add(task.step.name)
            self._notify(
                f'warning: step "{task.step.name}" asks for {_size(asked)}, which is more than the pool has, '
                f"so it gets {_size(granted)}"
            )
        return granted

    def succeeded(self, task: Task, result: Result) -> None:
        if self.learns(task) and (sample := sample_of(result, self._journal.needs.get(task.name))):
            if task.step.name in self._own:
                self._own[task.step.name].append(sample)
            else:
                self._results[task.step.name].append(result)
                self._load(task.step)
            self._estimates.pop(task.step.name, None)

    def as_shortage(self, task: Task, attempt: Attempt, outcome: Outcome) -> Outcome:
        """Return a failure as one for memory, if wf chose the memory and the task's end suggests too little."""
        if outcome.failure is not Failure.COMMAND or "memory" not in self.learns(task):
            return outcome
        has_crashed = outcome.usage.reserved_mb is not None and outcome.exit_status in _CRASHES
        if not (has_crashed or FAILED_ALLOCATION.search(tail(f"{attempt.folder}/{LOG}"))):
            return outcome
        message = f"{outcome.message}, as if it had run out of its {attempt.resources.memory_mb} MB"
        return replace(outcome, failure=Failure.MEMORY, message=message)

    def can_give_more(self, task: Task, had: Resources, outcome: Outcome) -> bool:
        """Return whether a task ran out of something that wf chose, and that it can have more of."""
        key, field = ("memory", "memory_mb") if outcome.failure is Failure.MEMORY else ("time", "seconds")
        if key not in self.learns(task):
            return False
        more = capped(replace(had, **doubled(had, outcome, is_learned=True)), self._most)
        return bool(getattr(self._lanes.scheduler.grant(task.step.kind, more), field) != getattr(had, field))

    def raise_after(self, task: Task, had: Resources, outcome: Outcome, input_bytes: InputBytes) -> str:
        """Record that a task needs twice what it ran out of, if it did. Return the words for that."""
        if not (more := doubled(had, outcome, "time" in self.learns(task))):
            return ""
        first = self._asked(task, 1, partial(input_bytes, task))
        asked, earlier = (first.memory_mb, first.seconds), self._needs(task)
        if not earlier or earlier.asked != asked:
            earlier = Needs(task.name, asked, None, None, self._code_of(task))
        self._journal.record(replace(earlier, **more))
        self._refused.discard(task.name)
        wanted = Resources(**more)
        allowed = capped(wanted, self._most)
        given = self._lanes.scheduler.grant(task.step.kind, allowed)
        is_memory = outcome.failure is Failure.MEMORY
        amount = show_memory(given.memory_mb or 0) if is_memory else show_seconds(given.seconds or 0)
        return f" with {amount}" + ("" if allowed == wanted else ", the profile's `max`")

    def undo_raise(self, task: Task, accepted: Resources) -> None:
        """After a refusal, keep what a task is recorded to need to a request that was accepted."""
        if needs := self._needs(task):
            memory_mb, seconds = needs.memory_mb and accepted.memory_mb, needs.seconds and accepted.seconds
            self._journal.record(replace(needs, memory_mb=memory_mb, seconds=seconds))

    def lowers_after_refusal(self, task: Task, number: int, had: Resources, input_bytes: InputBytes) -> bool:
        """Keep a task to what it asks for itself, or to what its step's tasks have had. Return whether that is less."""
        self._refused.add(task.name)
        if self.learns(task) and (samples := self._samples(task.step)):
            self._ceilings[task.step.name] = Resources(
                memory_mb=max(one.had_mb or 0 for one in samples),
                seconds=max(one.had_seconds or 0 for one in samples),
            )
        now = self.resources(task, number, input_bytes)
        return (now.memory_mb or 0) < (had.memory_mb or 0) or (now.seconds or 0) < (had.seconds or 0)

    def as_asked_now(self, task: Task, earlier: Attempt, input_bytes: InputBytes) -> Resources:
        """Return what an earlier run's attempt would ask for today, but for what `auto` chose then."""
        now, had, keys = (
            self.resources(task, earlier.number, input_bytes),
            earlier.resources,
            self.learns(task),
        )
        now = replace(now, memory_mb=had.memory_mb) if "memory" in keys else now
        return replace(now, seconds=had.seconds) if "time" in keys else now

    def share(self) -> None:
        """Put this project's samples in the store, for the steps that have `auto`."""
        try:
            for name, samples in self._own.items():
                if self._shared and samples:
                    self._shared.put(self._steps[name], samples)
        except OSError as error:
            self._notify(f"warning: cannot share what tasks used through the store: {error}")

    def _is_job(self, task: Task) -> bool:
        return self._lanes.scheduler.lane_of(task.step.kind) is Lane.CLUSTER

    def _asked(self, task: Task, number: int, size: Callable[[], int]) -> Resources:
        if self._is_job(task):
            return asked_resources(task, number, lambda: rounded_up(size()))
        asked = asked_resources(task, number, size)
        return replace(asked, seconds=None) if asked.seconds and "time" in learned_keys(task) else asked

    def _code_of(self, task: Task) -> str:
        return digest_of(os.fsencode(task.step.code)) if learned_keys(task) else ""

    def _needs(self, task: Task) -> Needs | None:
        """Return what a task was found to need by running out. With `auto`, that lasts as long as the step's code."""
        needs = self._journal.needs.get(task.name)
        if not needs or not (needs.memory_mb or needs.seconds):
            return None
        if needs.code != self._code_of(task):
            self._journal.record(replace(needs, memory_mb=None, seconds=None))
            return None
        return needs

    def _learned(self, task: Task, asked: Resources, keys: set[str], size: int) -> Resources:
        estimate, ceiling = self._estimate(task, asked), self._ceilings.get(task.step.name)
        if "memory" in keys and (memory_mb := estimate.memory_mb(size)):
            asked = replace(asked, memory_mb=min(memory_mb, (ceiling and ceiling.memory_mb) or memory_mb))
        if "time" in keys and (seconds := estimate.seconds(size)):
            # Tasks that had no `time` had the site's default, which it is sure to allow.
            asked = replace(
                asked, seconds=(min(seconds, ceiling.seconds or 0) or None) if ceiling else seconds
            )
        return asked

    def _estimate(self, task: Task, asked: Resources) -> Estimate:
        """Return the estimate from the step's tasks that had as many CPUs as this one will."""
        step, granted = task.step, self._lanes.scheduler.grant(task.step.kind, capped(asked, self._most))
        if (cpus := granted.all_cpus) not in self._estimates[step.name]:
            alike = [one for one in self._samples(step) if one.cpus == cpus]
            limits_address_space = self._is_job(task) and self._lanes.limits_address_space
            self._estimates[step.name][cpus] = Estimate(alike, limits_address_space, step.uses_memory)
        return self._estimates[step.name][cpus]

    def _samples(self, step: Step) -> list[Sample]:
        """Return a step's latest samples. Other projects' count until this one has many of its own."""
        self._load(step)
        own = self._own[step.name][-MOST_SAMPLES:]
        return own if len(own) >= MANY else [*self._others[step.name], *own]

    def _load(self, step: Step) -> None:
        if step.name not in self._own:
            found = (
                sample_of(one, self._journal.needs.get(one.task)) for one in self._results.pop(step.name, ())
            )
            others, by_time = self._shared.of_others(step) if self._shared else [], attrgetter("began")
            self._steps[step.name], self._own[step.name] = step, sorted(filter(None, found), key=by_time)
            self._others[step.name] = sorted(others, key=by_time)[-MOST_SAMPLES:]


def _size(resources: Resources) -> str:
    return plural(resources.cpus, "CPU") + (
        f" and {show_memory(resources.memory_mb)}" if resources.memory_mb else ""
    )


def doubled(had: Resources, outcome: Outcome, is_learned: bool) -> dict[str, Any]:
    """Return, as fields of `Resources`, twice what an attempt ran out of. `is_learned`: its time is `auto`."""
    if outcome.failure is Failure.MEMORY:
        measured = max(_USUAL_DEFAULT_MB, round(outcome.usage.peak_mb or 0))
        return {"memory_mb": 2 * (had.memory_mb or outcome.had_memory_mb or measured)}
    if outcome.failure is Failure.TIME and (had.seconds or is_learned):
        return {"seconds": 2 * (had.seconds or max(60, round(outcome.usage.wall_seconds)))}
    return {}


def with_needs(asked: Resources, first_asked: Resources, needs: Needs, learns_time: bool) -> Resources:
    """Raise a request to what the task was found to need, unless the user has changed the request since."""
    if needs.memory_mb and needs.asked[0] == first_asked.memory_mb:
        asked = replace(asked, memory_mb=max(asked.memory_mb or 0, needs.memory_mb))
    if needs.seconds and (asked.seconds or learns_time) and needs.asked[1] == first_asked.seconds:
        asked = replace(asked, seconds=max(asked.seconds or 0, needs.seconds))
    return asked
