"""A placeholder's value: `or`, `?` and filters, under the rule that nothing goes missing in silence."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from workflow.model.errors import user_error
from workflow.model.task import (
    Flagged,
    Joined,
    Lines,
    Task,
    Value,
    ValueList,
    is_absent,
    items_of,
    join,
    leaves,
)
from workflow.yaml.syntax.placeholders import NOTHING, Placeholder
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.terms import Found, Source


@dataclass(slots=True)
class Scope:
    """One task's values so far, and the lists in them that must line up."""

    task: Task
    values: list[Value] = field(default_factory=list)
    lists: list[tuple[Source, Found, Placeholder]] = field(default_factory=list)

    def check_lists_line_up(self) -> None:
        for source, found, placeholder in self.lists:
            if found.gaps and (isinstance(source.origin, StepTasks) or not is_absent(found.value)):
                for other, labels, beside in self.lists:
                    is_beside = other.origin is source.origin and beside.label != placeholder.label
                    is_paired = (
                        source.is_labels
                        or other.is_labels
                        or (_is_joined(placeholder) and _is_joined(beside))
                    )
                    if is_beside and is_paired and not is_absent(labels.value):
                        message = f"for {self.task}, ? shortened this list, so it no longer lines up with"
                        hint = "drop those rows with `when`, or let each file carry its own name"
                        raise user_error(f"{message} {beside.label}", placeholder.position, hint)


def _is_joined(placeholder: Placeholder) -> bool:
    """As in `-1 a1,b1 -2 a2,b2`, where the lists pair up by place."""
    return any(one.name == "join" for one in placeholder.filters)


class Choice:
    def __init__(self, placeholder: Placeholder, sources: Sequence[Source]) -> None:
        self._placeholder, self._sources = placeholder, sources
        last = placeholder.terms[-1]
        self._is_optional = last.optional or str(last) == NOTHING
        self.is_list = all(source.is_list for source in sources)
        for one in placeholder.filters:
            self.is_list = one.name == "flag"

    def evaluate(self, scope: Scope) -> Value:
        value = self._choose(scope)
        for one in self._placeholder.filters:
            if isinstance(value, dict):
                raise user_error(f"`{one.name}` takes a list, not a map", self._placeholder.position)
            if one.name == "lines":
                if any(isinstance(leaf, str) and "\n" in leaf for leaf in leaves([value])):
                    message = f"for {scope.task}, an item holds a line break, so `lines` would split it"
                    raise user_error(message, self._placeholder.position)
                value = Lines(value)
            elif is_absent(value):
                value = None if one.name == "join" else ValueList([])
            elif one.name == "flag":
                value = Flagged(value, one.word)
            elif isinstance(value, ValueList) and value.tasks:
                value = Joined(value, one.word)
            else:
                value = join(items_of(value), one.word)
        return value

    def _choose(self, scope: Scope) -> Value:
        task, placeholder, last = scope.task, self._placeholder, self._sources[-1]
        for source in self._sources:
            found = source.find(task, scope.values)
            may_be_absent = source is not last or self._is_optional
            # A param set to "" is no word, where none is allowed.
            value = None if may_be_absent and found.value == "" else found.value
            if source is not last and is_absent(value):
                continue
            if source is not last and (found.gaps or found.dropped):
                message = f"for {task}, the list before `or` is only partly there, so neither side is right"
                raise user_error(
                    message, placeholder.position, "choose with `or` in a step that has a task for each"
                )
            if not may_be_absent and (found.gaps or is_absent(value)):
                hint = f"if it may be absent, write ${{{{ {placeholder.label}? }}}}"
                reasons = ", and ".join(one.why_absent(task) for one in self._sources)
                raise user_error(reasons, placeholder.position, hint)
            if source.is_list and source.origin:
                scope.lists.append((source, found, placeholder))
            break
        return value
