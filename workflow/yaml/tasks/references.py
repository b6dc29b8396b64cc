"""Terms that name another step: its outputs, its tasks' cells, and its runs for `after`."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import repeat
from types import NoneType

from workflow.model.errors import Position, abbreviate, user_error
from workflow.model.task import (
    AfterRef,
    Awaited,
    Group,
    Node,
    OutputFileRef,
    OutputRef,
    Pending,
    Row,
    State,
    Task,
    Value,
    ValueList,
    items_of,
)
from workflow.yaml.syntax.placeholders import Term
from workflow.yaml.tasks.matching import ColumnReader, Match, Matcher
from workflow.yaml.tasks.terms import Batch, CachedSource, Found, NotPlain, Scope


class Matching(CachedSource):
    """A term that takes something from each matching task of another step or of a call."""

    def __init__(self, matcher: Matcher, term: Term, at: Position) -> None:
        super().__init__(matcher.cache_key if matcher.is_shared else None)
        self._matcher, self._name, self._at, self._many = matcher, term.name, at, term.many
        self.is_list, self.origin = term.many, matcher.target if term.many else None

    def _match(self, task: Task) -> Match:
        match = self._matcher.match(task)
        if not match.tasks and not match.dropped:
            self._matcher.check_none(task)
        if (count := len(match.tasks)) > 1 and not self._many:
            each = f"one task for each {', '.join(task.step.each)}" if task.key else "one task"
            message = f'step "{task.step.name}" has {each}, but {task if task.key else "it"} has {count}'
            hint = f"to take them all, write ${{{{ {self._matcher.target.name}.{self._name}[*] }}}}"
            raise user_error(f'{message} "{self._matcher.target.name}" tasks', self._at, hint)
        return match

    def _gathered(self, values: Sequence[Value], dropped: int) -> tuple[Value, int]:
        """Return the term's value, given that for each task, and the number of gaps in it."""
        if not self._many:
            return values[0] if values else None, 0
        gaps = sum([value is None for value in values])
        if not set(map(type, values)).isdisjoint((ValueList, NoneType)):
            values = [item for value in values for item in items_of(value)]
        return ValueList(values, bool(dropped or gaps)), gaps


def as_nodes(tasks: Sequence[Task]) -> Sequence[Node]:
    """Return tasks as at most one node, so that many can wait for them at little cost."""
    return [Group(tasks)] if len(tasks) > 1 else tasks


class Reference(Matching):
    """A term that takes something from the tasks of a step, as far as those have not been left out."""

    # Whether what it takes is known only once a task has ended.
    _is_late = False

    @abstractmethod
    def _value(self, task: Task, scope: Scope) -> Value: ...

    def _work_out(self, scope: Scope) -> Found:
        spec = self._matcher.target.spec
        if scope.likely is not None and spec.on_demand:
            scope.likely += self._matcher.likely(scope.task)
        match = self._match(scope.task)
        self._wait_for(match.tasks, scope)
        if not (self._is_late or spec.may_be_skipped or spec.may_be_removed):
            value, gaps = self._gathered([self._value(one, scope) for one in match.tasks], match.dropped)
            return Found(value, gaps, match.dropped, len(match.tasks))
        present, gone = ([one for one in match.tasks if one.is_gone is state] for state in (False, True))
        skipped = [one for one in gone if one.state is State.SKIPPED]
        dropped, sources = match.dropped + len(gone) - len(skipped), as_nodes(match.tasks)
        value, gaps = self._gathered([self._value(one, scope) for one in present], dropped)
        unsettled = [one for one in present if not one.result]
        awaited = sources if len(unsettled) == len(match.tasks) else as_nodes(unsettled)
        lost, cause = tuple(one.key for one in gone), skipped[0] if skipped else None
        return Found(value, gaps, dropped, len(match.tasks), lost, sources, awaited, cause)

    def _wait_for(self, tasks: Sequence[Task], scope: Scope) -> None:
        """Raise Pending if nothing can be assumed until these tasks have ended."""

    def why_absent(self, task: Task) -> str:
        present = [one for one in self._matcher.match(task).tasks if not one.is_gone]
        lacking = [one.name for one in present if not items_of(self._value(one, Scope(task)))]
        return (
            f"{abbreviate(lacking)} {self._lack()} {self._name}" if lacking else self._matcher.why_none(task)
        )

    def _lack(self) -> str:
        return "has no"


class OutputReference(Reference):
    """An output of another step's tasks: a file, a folder, a list of files or a value."""

    def __init__(self, matcher: Matcher, term: Term, at: Position) -> None:
        super().__init__(matcher, term, at)
        self._output = output = matcher.target.declared.outputs[term.name]
        self._is_late = bool(output.type or output.is_files)
        self._has_items = output.is_files or output.type == "list"
        self.is_list |= self._has_items
        self.is_values = bool(output.type) and not self._has_items
        self._groups: dict[Row, Group] = {}

    def find_all(self, batch: Batch) -> list[Value]:
        spec = self._matcher.target.spec
        if self._is_late or self._output.optional or spec.may_be_skipped or spec.may_be_removed:
            raise NotPlain
        if producers := self._matcher.sole_of_all(batch.tasks):
            return list(map(OutputRef, producers, repeat(self._name)))
        return super().find_all(batch)

    def _wait_for(self, tasks: Sequence[Task], scope: Scope) -> None:
        if self._output.optional and not scope.wants_files and not all(one.has_news for one in tasks):
            raise Pending([self._groups.setdefault(self._matcher.cache_key(scope.task), Group(tasks))])

    def _value(self, task: Task, scope: Scope) -> Value:
        name, result = self._name, task.result
        if self._output.optional and result and name not in result.outputs:
            return None
        if not self._is_late or (scope.wants_files and self._output.type):
            return OutputRef(task, name)
        if not result:
            return ValueList([Awaited(task, name)]) if self._has_items else Awaited(task, name)
        if self._output.is_files:
            return ValueList(
                [OutputFileRef(task, item[0], tuple(item), (name,)) for item in result.lists[name]]
            )
        return value if isinstance(value := result.values[name], str) else ValueList(value)

    def _lack(self) -> str:
        return "did not write the optional output" if self._output.optional else "wrote an empty"


class LabelReference(Reference):
    """A column's value for each of another step's tasks."""

    is_labels = True

    def __init__(self, matcher: Matcher, term: Term, at: Position, reader: ColumnReader) -> None:
        super().__init__(matcher, term, at)
        self._reader = reader

    def _value(self, task: Task, scope: Scope) -> Value:
        text = self._reader.text(task)
        return Awaited(task) if text and task.step.may_be_removed and not task.result else text


class RunReference(Reference):
    """For `after`: the runs of another step's tasks."""

    def _value(self, task: Task, scope: Scope) -> Value:
        return AfterRef(task)
