"""What a task asks for: CPUs, memory and time, its MPI ranks, and the limits of its iteration."""

from collections import Counter
from collections.abc import Callable
from math import ceil
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from steps.attempt import Iteration, Mpi, Program, RankRequest, Resources
from steps.values import parse_count, parse_truth
from workflow.model.errors import user_error
from workflow.model.render import Rendering
from workflow.model.site import Caps
from workflow.model.task import RuntimeValue, Task, Value, items_of, leaves
from workflow.model.units import AUTO, parse_gpu_type, parse_memory_mb, parse_seconds

_FIELDS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "cpus": ("cpus", parse_count),
    "memory": ("memory_mb", parse_memory_mb),
    "time": ("seconds", parse_seconds),
    "queue": ("queue", str),
    "hosts": ("hosts", str),
    "native": ("native", str),
    "gpus": ("gpus", lambda text: parse_count(text, least=0)),
    "gpu_type": ("gpu_type", parse_gpu_type),
}
_PLAIN = Resources()
# What `auto` asks for until it has samples. With no time, a job has the site's default.
_AUTO_START = {"memory": 2048, "time": None}

ITERATION_KEYS = ("max_rounds", "chunk_size", "recoveries")
_Parsed = TypeVar("_Parsed")
# These are read before the task's inputs exist.
_TEXT_ONLY = {
    "ranks",
    "nodes",
    "per_node",
    "hosts",
    "map_by",
    "oversubscribe",
    "start_timeout",
    *ITERATION_KEYS,
}


def asked_resources(task: Task, number: int = 1, input_bytes: Callable[[], int] = int) -> Resources:
    """Return the resources that a task asks for in its attempt of this number, given the size of its inputs."""
    step = task.step
    if not step.resources and not step.has_ranks:
        return _PLAIN
    rendering = Rendering(task, "", "", {"attempt": number, "name": task.name})
    found: dict[str, Any] = {} if not step.has_ranks else {"span": span_of(task, rendering)}
    for key, at in step.resources.items():
        value = rendering.field(key)
        for leaf in leaves([value]):
            if not (
                isinstance(leaf, str) or (isinstance(leaf, RuntimeValue) and leaf.name in ("attempt", "name"))
            ):
                raise user_error(f"`{key}` takes text, a column, a param, a value or task.attempt", at)
        name, parse = _FIELDS[key]
        for part, one in value.items() if isinstance(value, dict) else [("", value)]:
            if words := rendering.words(one):
                if words[0] == AUTO and key in _AUTO_START and not part:
                    found[name] = _AUTO_START[key]
                    continue
                try:
                    amount: Any = tuple(words) if key == "hosts" else parse(words[0])
                except ValueError as error:
                    raise user_error(f'for {task}, `{key}` cannot be "{words[0]}"', at, str(error)) from None
                if part == "per_gb":
                    amount = ceil(amount * input_bytes() / 2**30)
                found[name] = found.get(name, 0) + amount if part else amount
    return Resources(**found)


def learned_keys(task: Task) -> set[str]:
    """Return those of "memory" and "time" that a task leaves to `auto`."""
    if not (keys := task.step.resources.keys() & _AUTO_START.keys()):
        return keys
    rendering = Rendering(task, "", "", {"attempt": 1, "name": task.name})
    values = {key: rendering.field(key) for key in keys}
    return {
        key for key, one in values.items() if AUTO in (one if isinstance(one, dict) else rendering.words(one))
    }


def capped(asked: Resources, most: Caps) -> Resources:
    """Return a request with no more CPUs, memory and time than a profile's `max` allows."""
    over = {name: cap for name, cap in asdict(most).items() if cap and (getattr(asked, name) or 0) > cap}
    return replace(asked, **over) if over else asked


class _Keys:
    """Reads the values under one of a task's `mpi`, `iterate` or program keys."""

    def __init__(self, task: Task, rendering: Rendering, value: Value) -> None:
        self._task, self._rendering = task, rendering
        self.values = value if isinstance(value, dict) else {}

    def words(self, key: str) -> tuple[str, ...]:
        if key in _TEXT_ONLY and not all(
            isinstance(one, str | RuntimeValue) for one in leaves([self.values.get(key)])
        ):
            raise user_error(f"`{key}` takes text, a column or a param", self._task.step.position)
        return tuple(self._rendering.words(self.values.get(key)))

    def parsed(self, key: str, parse: Callable[[str], _Parsed]) -> _Parsed | None:
        try:
            return parse(words[0]) if (words := self.words(key)) else None
        except ValueError as error:
            message = f'for {self._task}, `{key}` cannot be "{words[0]}"'
            raise user_error(message, self._task.step.position, str(error)) from None

    def passed(self) -> Any:
        words = self.words("pass_env")
        return None if not words else "all" if words == ("all",) else () if words == ("none",) else words

    def programs(self) -> list["_Keys"]:
        return [_Keys(self._task, self._rendering, one) for one in items_of(self.values.get("programs"))]


def span_of(task: Task, rendering: Rendering) -> RankRequest:
    """Return how many ranks a task asks for, and on which hosts."""
    keys = _Keys(task, rendering, rendering.field("mpi"))
    if any(isinstance(leaf, RuntimeValue) and leaf.name == "mpi" for leaf in leaves([keys.values])):
        raise user_error("task.mpi cannot stand inside `mpi`", task.step.position, "use it in `run`")
    ranks = keys.parsed("ranks", parse_count)
    counts = [program.parsed("ranks", parse_count) for program in keys.programs()]
    if counts and all(counts):
        total = sum(filter(None, counts))
        if ranks and ranks != total:
            message = f"`mpi` has {ranks} ranks, but its programs have {total}"
            raise user_error(message, task.step.position, "remove `ranks` from `mpi`")
        ranks = total
    nodes, per_node = keys.parsed("nodes", parse_count), keys.parsed("per_node", parse_count)
    if ranks and nodes and not nodes <= ranks <= nodes * (per_node or ranks):
        shape = f"{nodes} nodes" + (f" with {per_node} on each" if per_node else "")
        message = f"for {task}, `ranks: {ranks}` does not suit {shape}"
        raise user_error(message, task.step.position, "change `ranks`, `nodes` or `per_node`")
    named = [program.words("hosts") for program in keys.programs()]
    load: Counter[str] = Counter()
    for hosts, count in zip(named, counts, strict=True):
        load.update({host: ceil((count or ranks or 0) / len(set(hosts))) for host in hosts})
    return RankRequest(
        ranks, nodes, per_node, tuple(load), max(load.values(), default=0), bool(load) and all(named)
    )


def placing_of(task: Task, rendering: Rendering) -> Mpi:
    """Return only the settings that decide where a task's ranks go, which are known before its inputs are."""
    keys = _Keys(task, rendering, rendering.field("mpi"))
    return Mpi(
        map_by=keys.parsed("map_by", str) or "slot",
        oversubscribe=bool(keys.parsed("oversubscribe", parse_truth)),
        programs=tuple(
            Program((), program.parsed("ranks", parse_count), program.words("hosts"))
            for program in keys.programs()
        ),
    )


def mpi_of(task: Task, rendering: Rendering) -> Mpi:
    """Return all of a task's MPI settings, for its attempt."""
    keys = _Keys(task, rendering, rendering.field("mpi"))
    programs = []
    for program in keys.programs():
        env = _Keys(task, rendering, program.values.get("env")).values
        programs.append(
            Program(
                program.words("command"),
                program.parsed("ranks", parse_count),
                program.words("hosts"),
                {name: words[0] for name, value in env.items() if (words := rendering.words(value))},
                program.passed(),
                program.parsed("dir", str),
            )
        )
    return replace(
        placing_of(task, rendering),
        options=keys.words("options"),
        pass_env="all" if keys.passed() is None else keys.passed(),
        programs=tuple(programs),
        start_timeout=keys.parsed("start_timeout", parse_seconds),
    )


def iteration_limits(task: Task) -> tuple[int, int | None, int]:
    """Return an `iterate` task's max_rounds, chunk_size and recoveries, with their defaults."""
    rendering = Rendering(task, "", "", {})
    keys = _Keys(task, rendering, rendering.field("iterate"))
    recoveries = keys.parsed("recoveries", lambda text: parse_count(text, least=0))
    rounds = keys.parsed("max_rounds", parse_count) or 1000
    return rounds, keys.parsed("chunk_size", parse_count), 10 if recoveries is None else recoveries


def iteration_of(task: Task, rendering: Rendering) -> Iteration:
    partitions = [rendering.argument(item) for item in items_of(rendering.field("partitions"))]
    return Iteration(partitions, *iteration_limits(task))
