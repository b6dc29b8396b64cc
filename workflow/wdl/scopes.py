"""Working out a workflow's values on demand, each once, as far as the calls that they read have results."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, Protocol

from WDL import Expr, Tree, Type, Value

from steps.wdl.library import Files, coerced, evaluate, has_paths
from workflow.model import limits
from workflow.model.errors import user_error
from workflow.model.task import Group, Node, Pending, Task, tasks_in
from workflow.wdl.calls import Place, exports, followed_by, references
from workflow.wdl.document import explained, position_of


class Known(NamedTuple):
    """A value, with the tasks that it came from."""

    value: Value.Base
    sources: tuple[Node, ...] = ()


class Varies(Exception):
    """A value was asked for all of a scatter's items at once, and may differ between them."""


class World(Protocol):
    """What scopes need from the front end."""

    @property
    def given(self) -> Mapping[str, Value.Base]:
        """The workflow's inputs, by name."""

    @property
    def paths(self) -> Files: ...

    def task_of(self, scope: "Scope", call: Tree.Call) -> Task: ...

    def output(self, task: Task, name: str) -> Value.Base:
        """Return an output of a task that has a result."""


def all_of(work: Iterable[Callable[[], Known]]) -> list[Known]:
    """Return what each function does. If any raises `Pending`, raise that with all that they wait for."""
    found, awaited = [], list[Node]()
    for one in work:
        try:
            found.append(one())
        except Pending as pending:
            awaited += pending.nodes
    if awaited:
        raise Pending(list(dict.fromkeys(awaited)))
    return found


def sources_of(found: Iterable[Known]) -> tuple[Node, ...]:
    return tuple(dict.fromkeys(node for one in found for node in one.sources))


class Scope:
    """One pass through a workflow or through the body of a section. `key` has the index in each scatter around it."""

    __slots__ = (
        "_below",
        "_item",
        "_known",
        "_waits",
        "key",
        "outer",
        "place",
        "section",
        "sources",
        "world",
    )

    def __init__(
        self,
        world: World,
        place: Place,
        section: Tree.WorkflowNode | Tree.Workflow,
        outer: "Scope | None" = None,
        key: tuple[str, ...] | None = (),
        item: Value.Base | None = None,
        sources: tuple[Node, ...] = (),
    ) -> None:
        """`outer` is the scope around it, or its caller's. With a `key` of None it stands for any pass."""
        self.world, self.place, self.section, self.outer, self.key = world, place, section, outer, key
        self._item, self.sources = item, sources
        self._known: dict[tuple[Tree.WorkflowNode, str], Known] = {}
        self._waits: dict[tuple[Tree.WorkflowNode, str], Group] = {}
        self._below: dict[Tree.WorkflowNode, list[Scope]] = {}

    def below(self, node: Tree.WorkflowNode) -> "list[Scope]":
        """Return the passes through a section, or through a workflow that is called, of this scope. May raise `Pending`."""
        if node not in self._below:
            if isinstance(node, Tree.Call):
                place = self.place.inside(node)
                self._below[node] = [
                    Scope(self.world, place, place.workflow, self, self.key, None, self.sources)
                ]
                return self._below[node]
            assert isinstance(node, Tree.Scatter | Tree.Conditional)
            if self.key is None:
                raise Varies
            value, sources = self.evaluate(node.expr)
            make = partial(Scope, self.world, self.place, node, self, sources=(*self.sources, *sources))
            if isinstance(node, Tree.Conditional):
                self._below[node] = [make(self.key)] if value.value else []
            elif len(value.value) > limits.TASKS:
                raise user_error(
                    f"this scatter is over the limit of {limits.TASKS:,} tasks", position_of(node.expr)
                )
            else:
                self._below[node] = [
                    make((*self.key, str(index)), item) for index, item in enumerate(value.value)
                ]
        return self._below[node]

    def any_below(self, node: Tree.WorkflowNode) -> "Scope":
        """Return a scope that stands for every pass through a section or call. What may differ raises `Varies`."""
        place = self.place.inside(node) if isinstance(node, Tree.Call) else self.place
        return Scope(self.world, place, place.workflow if isinstance(node, Tree.Call) else node, self, None)

    def evaluate(self, expr: Expr.Base, decl: Tree.Decl | None = None) -> Known:
        """Return an expression's value, as the type of `decl` if that is given."""
        found = references(expr)
        known = all_of(partial(self.value_of, node, name) for name, node in found.items())
        files = self.world.paths
        files.base = os.path.dirname(self.place.workflow.pos.abspath)
        with explained(f"for item {'/'.join(self.key)}, " if self.key else "", expr):
            value = evaluate(
                expr,
                dict(zip(found, (one.value for one in known), strict=True)),
                self.place.workflow.effective_wdl_version,
                files,
            )
            if decl and not (isinstance(value, Value.Null) and decl.expr and decl.expr is not expr):
                value = coerced(value, decl)
                if has_paths(decl.type) and str(expr.type).rstrip("?+") != str(decl.type).rstrip("?+"):
                    value = Value.rewrite_paths(value, lambda one: files.resolve(one.value))
        return Known(value, sources_of(known))

    def value_of(self, node: Tree.WorkflowNode, name: str) -> Known:
        """Return what a name holds, given the node that it refers to."""
        owner = (
            node
            if isinstance(node, Tree.Scatter)
            else (node.section if isinstance(node, Tree.Gather) else node).parent
        )
        scope = self
        while scope.section is not owner and not isinstance(scope.section, Tree.Workflow):
            assert scope.outer
            scope = scope.outer
        if (node, name) not in scope._known:
            # Asked again only when its last task has a result, or many readers would each go through all its tasks.
            if (group := scope._waits.get((node, name))) and not group.tasks[-1].result:
                raise Pending([group])
            try:
                scope._known[node, name] = scope._work_out(node, name)
            except Pending as pending:
                if not isinstance(node, Tree.Gather):
                    raise
                scope._waits[node, name] = group = Group(
                    [task for task in tasks_in(pending.nodes) if not task.result]
                )
                raise Pending([group]) from None
        return scope._known[node, name]

    def _work_out(self, node: Tree.WorkflowNode, name: str) -> Known:
        if isinstance(node, Tree.Decl):
            given = self._from_outside(node)
            if given and not (isinstance(given.value, Value.Null) and node.expr and not node.type.optional):
                return given
            return self.evaluate(node.expr, node) if node.expr else Known(Value.Null())
        if isinstance(node, Tree.Gather):
            return self._gathered(node, name)
        if self.key is None:
            raise Varies
        if isinstance(node, Tree.Scatter):
            assert self._item is not None
            return Known(self._item, self.sources)
        assert isinstance(node, Tree.Call)
        output = name.partition(".")[2]
        if isinstance(node.callee, Tree.Workflow):
            return self.below(node)[0].value_of(exports(node.callee)[output], output)
        if not (task := self.world.task_of(self, node)).result:
            raise Pending([task])
        return Known(self.world.output(task, output), (task,))

    def _from_outside(self, decl: Tree.Decl) -> Known | None:
        """Return what the caller of this workflow, or else the user, gives to one of its declarations."""
        workflow = self.place.workflow
        if self.section is not workflow or decl in (workflow.outputs or ()):
            return None
        if self.outer and self.place.caller:
            return self.outer.given(self.place.caller[1], decl)
        return Known(self.world.given[decl.name]) if decl.name in self.world.given else None

    def _gathered(self, gather: Tree.Gather, name: str) -> Known:
        passes = self.below(gather.section)
        found = all_of(partial(scope.value_of, gather.referee, name) for scope in passes)
        sources = (*self.evaluate(gather.section.expr).sources, *sources_of(found))  # type: ignore[attr-defined]
        if isinstance(gather.section, Tree.Conditional):
            return Known(found[0].value if found else Value.Null(), sources)
        kind = next((one.value.type for one in found if not isinstance(one.value, Value.Null)), Type.Any())
        return Known(
            Value.Array(kind, [one.value for one in found]),
            (Group(tasks),) if (tasks := tasks_in(sources)) else (),
        )

    def given(self, call: Tree.Call, decl: Tree.Decl) -> Known | None:
        """Return what a call in this scope, or the inputs, give to one of the callee's declarations; or else None."""
        if expr := call.inputs.get(decl.name):
            return self.evaluate(expr, decl)
        value = self.world.given.get(f"{self.place.prefix}{call.name}.{decl.name}")
        return None if value is None else Known(value)

    def followed(self, call: Tree.Call) -> list[Task]:
        """Return the tasks that a call in this scope comes `after`, as do the calls that this scope lies in."""
        found, scope = [], self
        for node in followed_by(call, self.place.workflow):
            owner = self
            while owner.section is not (node.section if isinstance(node, Tree.Gather) else node).parent:
                assert owner.outer
                owner = owner.outer
            found += owner._tasks_of(node)
        while scope.outer and scope.section is not scope.place.workflow:
            scope = scope.outer
        return found + (
            scope.outer.followed(scope.place.caller[1]) if scope.outer and scope.place.caller else []
        )

    def _tasks_of(self, node: Tree.WorkflowNode) -> list[Task]:
        if isinstance(node, Tree.Gather):
            return [task for scope in self.below(node.section) for task in scope._tasks_of(node.referee)]
        if isinstance(node, Tree.Call) and isinstance(node.callee, Tree.Task):
            return [self.world.task_of(self, node)]
        inner = node.callee if isinstance(node, Tree.Call) else node
        body = inner.body if isinstance(inner, Tree.Workflow | Tree.WorkflowSection) else ()
        return [
            task
            for scope in (self.below(node) if body else ())
            for one in body
            for task in scope._tasks_of(one)
        ]
