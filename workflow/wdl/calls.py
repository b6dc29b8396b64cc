"""The calls of tasks in a WDL workflow and those that it calls, and which of them each one needs. No value is known here."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from WDL import Expr, Tree

from steps.wdl.library import nodes_in


@cache
def references(expr: Expr.Base) -> dict[str, Tree.WorkflowNode]:
    """Return the names in an expression, each with the node that it refers to."""
    return {one.name: one.referee for one in nodes_in(expr) if isinstance(one, Expr.Ident) and one.referee}


@cache
def exports(workflow: Tree.Workflow) -> dict[str, Tree.WorkflowNode]:
    """Return a workflow's outputs in their order, each with the node that gives it."""
    if workflow.outputs is not None:
        return {decl.name: decl for decl in workflow.outputs}
    return {one.name: one.info for one in workflow.effective_outputs}


def followed_by(call: Tree.Call, workflow: Tree.Workflow) -> list[Tree.WorkflowNode]:
    """Return the calls, or their gathers, that a call comes `after`."""
    return [workflow.get_node(name) for name in sorted(call._after_node_ids)]


@dataclass(eq=False)
class Place:
    """A workflow, at one place where it is called. `prefix` starts the names of its calls and inputs."""

    workflow: Tree.Workflow
    prefix: str = ""
    caller: "tuple[Place, Tree.Call] | None" = None
    _inner: "dict[Tree.Call, Place]" = field(default_factory=dict)
    _behind: dict[tuple[Tree.WorkflowNode, str], set[str]] = field(default_factory=dict)

    def inside(self, call: Tree.Call) -> "Place":
        assert isinstance(call.callee, Tree.Workflow)
        return self._inner.setdefault(call, Place(call.callee, f"{self.prefix}{call.name}.", (self, call)))

    def calls(
        self, body: Iterable[Tree.WorkflowNode], way: "tuple[tuple[Place, Tree.WorkflowNode], ...]" = ()
    ) -> "Iterator[CallOfTask]":
        for node in body:
            if isinstance(node, Tree.WorkflowSection):
                yield from self.calls(node.body, (*way, (self, node)))
            elif isinstance(node, Tree.Call) and isinstance(node.callee, Tree.Workflow):
                yield from self.inside(node).calls(node.callee.body, (*way, (self, node)))
            elif isinstance(node, Tree.Call):
                yield CallOfTask(self, node, way)

    def behind(self, *exprs: Expr.Base) -> set[str]:
        """Return the steps whose outputs these expressions read, directly or through declarations."""
        return {
            step
            for expr in exprs
            for name, node in references(expr).items()
            for step in self._behind_node(node, name)
        }

    def _behind_node(self, node: Tree.WorkflowNode, name: str) -> set[str]:
        if (node, name) not in self._behind:
            if isinstance(node, Tree.Decl):
                found = self.behind(*filter(None, [node.expr]))
                if self.caller and (given := self.caller[1].inputs.get(node.name)):
                    found |= self.caller[0].behind(given)
            elif isinstance(node, Tree.Gather):
                found = self.behind(node.section.expr) | self._behind_node(node.referee, name)  # type: ignore[attr-defined]
            elif isinstance(node, Tree.Call) and isinstance(node.callee, Tree.Workflow):
                output = name.partition(".")[2]
                found = self.inside(node)._behind_node(exports(node.callee)[output], output)
            elif isinstance(node, Tree.Scatter):
                found = self.behind(node.expr)
            else:
                assert isinstance(node, Tree.Call)
                found = {f"{self.prefix}{node.name}"}
            self._behind[node, name] = found
        return self._behind[node, name]


@dataclass(eq=False)
class CallOfTask:
    """A call of a task, which is one step. `way` has the sections and the calls of workflows that it lies in."""

    place: Place
    call: Tree.Call
    way: tuple[tuple[Place, Tree.WorkflowNode], ...]

    @property
    def name(self) -> str:
        return f"{self.place.prefix}{self.call.name}"

    def each(self) -> tuple[str, ...]:
        """Return the variables of the scatters that it lies in."""
        names = [node.variable for _, node in self.way if isinstance(node, Tree.Scatter)]
        return tuple(name + "_" * names[:place].count(name) for place, name in enumerate(names))

    def awaited(self) -> set[str]:
        """Return the steps on which it depends how many tasks this one has."""
        return {
            name
            for place, node in self.way
            if isinstance(node, Tree.Scatter | Tree.Conditional)
            for name in place.behind(node.expr)
        }

    def followed(self) -> set[str]:
        """Return the steps that it comes `after`, as do the calls that it lies in."""
        return {
            one.name
            for place, call in (*self.way, (self.place, self.call))
            if isinstance(call, Tree.Call)
            for node in followed_by(call, place.workflow)
            for one in place.calls([node.final_referee if isinstance(node, Tree.Gather) else node])
        }

    def needs(self) -> set[str]:
        return self.awaited() | self.followed() | self.place.behind(*self.call.inputs.values())
