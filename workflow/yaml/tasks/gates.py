"""The part of a `when` that reads values, and so is tested for each task once those have been written."""

from collections.abc import Sequence

from workflow.model.errors import PipelineError, user_error
from workflow.model.task import Awaited, LeftOut, Node, Pending, Task, items_of
from workflow.yaml.syntax.when import Gate
from workflow.yaml.tasks.terms import Formula, Scope


class Gates:
    """A step's gates, each with the formulas for its operands."""

    def __init__(self, gates: Sequence[tuple[Gate, Sequence[Formula]]]) -> None:
        self._gates = gates

    def fail_at_once(self, task: Task) -> bool:
        """Return whether a task is removed by its cells and params alone, and so need never be made."""
        for gate in self._gates:
            try:
                Gates([gate]).undecided(scope := Scope(task))
            except LeftOut as left_out:
                if not (left_out.cause or scope.sources):
                    return True
            except (Pending, PipelineError):
                pass
        return False

    def undecided(self, scope: Scope) -> Sequence[Node]:
        """Return the nodes that must end before it is known whether a task stays. Raises LeftOut if it does not."""
        waiting, cause = list[Node](), None
        for gate, formulas in self._gates:
            own = Scope(scope.task, scope.room)
            values = [items_of(formula.evaluate(own)) for formula in formulas]
            scope.note(own.found(None))
            for items, operand in zip(values, gate.operands, strict=True):
                if not all(isinstance(item, str | Awaited) for item in items):
                    hint = "to test it, give that output a `type`, which makes it a value"
                    raise user_error(f"{operand.label.rstrip('?')} is a file", operand.position, hint)
            waiting += own.awaited
            cause = cause or (own.cause if not all(values) else None)
            is_known = not own.awaited and (all(values) or not own.cause)
            if is_known and not gate.holds(["\n".join(map(str, items)) or None for items in values]):
                raise LeftOut
        if cause:
            raise LeftOut(cause)
        return waiting
