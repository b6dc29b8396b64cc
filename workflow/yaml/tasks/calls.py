"""Terms that cross a call: a sub-pipeline's params, and its outputs. Each is worked out for the call's own key."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from steps.values import normalised
from workflow.model.errors import Position, user_error
from workflow.model.task import Awaited, File, LeftOut, Task, Value, ValueList, is_absent, items_of, tasks_in
from workflow.yaml.syntax.params import Param, check_choices
from workflow.yaml.syntax.placeholders import Term
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.gates import Gates
from workflow.yaml.tasks.matching import ColumnReader, Matcher
from workflow.yaml.tasks.references import Matching, as_nodes
from workflow.yaml.tasks.terms import AbsentError, CachedSource, Formula, Found, Scope


class Argument(CachedSource):
    """A sub-pipeline's param that its call gives by placeholders. `owner` has the keys for which it differs."""

    def __init__(
        self,
        user: StepTasks,
        owner: StepTasks,
        formula: Formula,
        param: Param,
        default: Value,
    ) -> None:
        self._key = key = user.key_cells(list(owner.each))
        super().__init__((lambda task: key(task.key)) if owner.each != user.each else None)
        self._owner, self._formula, self._param, self._default = owner, formula, param, default
        self.is_list, self.growth = param.type == "list", formula.growth

    def _work_out(self, scope: Scope) -> Found:
        inner = Scope(self._owner.spec.task(self._key(scope.task.key)), scope.room, scope.wants_files)
        value = self._formula.evaluate(inner)
        scope.room = inner.room
        return inner.found(self._default if is_absent(value) else self._checked(value, inner.task))

    def _checked(self, value: Value, call: Task) -> Value:
        param, at = self._param, self._owner.declared.position
        items = [one for item in items_of(value) for one in items_of(item)]
        if isinstance(value, dict) or (not self.is_list and len(items) > 1):
            hint = "for several, give that param `type: list`"
            raise user_error(
                f'param "{param.name}" takes one value, and {call} gives it {len(items)}', at, hint
            )
        try:
            items = [normalised(one, param.type) if isinstance(one, str) else one for one in items]
        except ValueError as error:
            raise user_error(
                f'for {call}, param "{param.name}" cannot be "{items[0]}"', at, str(error)
            ) from None
        check_choices(param, (one for one in items if isinstance(one, str)), at)
        if not param.track:
            items = [replace(one, tracked=False) if isinstance(one, File) else one for one in items]
        if not self.is_list:
            return items[0]
        # The list itself, where it can be, since other tasks may share it.
        return value if isinstance(value, ValueList) and items == list(value.items) else ValueList(items)

    def why_absent(self, task: Task) -> str:
        return f'for {task}, param "{self._param.name}" is {"an empty list" if self.is_list else "not set"}'


class _Instance(Struct):
    """What one key of a call gives."""

    scope: Scope
    value: Value = None
    # It is not in the call's lists, because `when` removed it or a task that it needs was skipped.
    is_gone: bool = False
    reason: str = ""


class CallReference(Matching):
    """An output of a call or, with `reader`, a column's value for each of its keys.

    A key is left out of a list if it is left out of any of `together`, so that one step's lists stay in step.
    """

    def __init__(
        self,
        matcher: Matcher,
        term: Term,
        at: Position,
        gates: Gates,
        own: Formula | ColumnReader,
        together: Sequence[Formula],
    ) -> None:
        super().__init__(matcher, term, at)
        self._gates, self._own, self._together = gates, own, together
        if isinstance(own, Formula):
            self.is_list, self.growth = term.many or own.is_list, own.growth
        else:
            self.is_labels = True

    def _work_out(self, scope: Scope) -> Found:
        match = self._match(scope.task)
        instances = [self._instance(one, scope) for one in match.tasks]
        scopes, gone = [one.scope for one in instances], [one.scope for one in instances if one.is_gone]
        dropped = match.dropped + sum(not one.cause for one in gone)
        value, gaps = self._gathered([one.value for one in instances if not one.is_gone], dropped)
        sources = tasks_in(node for one in scopes for node in one.sources)
        awaited = [
            one for one in tasks_in(node for one in scopes for node in one.awaited) if not one.has_news
        ]
        return Found(
            value,
            gaps,
            dropped,
            len(instances),
            tuple(one.task.key for one in gone if one.sources),
            as_nodes(sources),
            as_nodes(awaited),
            next((one.cause for one in scopes if one.cause), None),
            () if self._many or not scopes else scopes[0].lists,
        )

    def _instance(self, call: Task, outer: Scope) -> _Instance:
        instance = _Instance(scope := Scope(call, outer.room, outer.wants_files))
        values: dict[Formula | ColumnReader, Value] = {}
        try:
            undecided = self._gates.undecided(scope)
            for formula in dict.fromkeys(
                one for one in (self._own, *self._together) if isinstance(one, Formula)
            ):
                try:
                    values[formula] = formula.evaluate(scope)
                except AbsentError as error:
                    values[formula] = None
                    instance.reason = error.problems[0].message if formula is self._own else instance.reason
        except LeftOut as left_out:
            scope.cause, instance.is_gone = left_out.cause, True
            return instance
        scope.check_lists_line_up()
        instance.is_gone = bool(values) and all(value is None for value in values.values())
        if isinstance(self._own, Formula):
            instance.value = values[self._own]
        else:
            doubtful = (one for one in tasks_in(scope.awaited) if one.step.may_be_removed)
            deciding = next(iter(tasks_in(undecided)), None) or next(doubtful, None)
            instance.value = (text := self._own.text(call)) and (Awaited(deciding) if deciding else text)
        return instance

    def why_absent(self, task: Task) -> str:
        reasons = (self._instance(one, Scope(task)).reason for one in self._matcher.match(task).tasks)
        if reason := next(filter(None, reasons), None):
            return f"{self._matcher.target.name}.{self._name} is absent: {reason}"
        return self._matcher.why_none(task)
