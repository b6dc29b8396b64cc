"""The task graph of a run: a state machine that is told events and answers with actions. It does no I/O.

A wanted task gets its values, waits for the tasks that it needs, and is then judged: reused, or run. If it must
run and needs a temp output that has been deleted, the task that made that output runs again first.
Values are given as if every task will succeed, and again when one that they await has ended.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from schedulers.counts import TaskCounter, TaskStatus
from workflow.engine.batches import ready_batches
from workflow.engine.foresight import Foresight
from workflow.engine.temp import TempOutputs
from workflow.model.errors import PipelineError, user_error
from workflow.model.frontend import Frontend
from workflow.model.records import Result
from workflow.model.targets import Targets
from workflow.model.task import (
    AfterRef,
    Group,
    Later,
    LeftOut,
    Node,
    Pending,
    State,
    Task,
    leaves,
    outputs_used,
    tasks_in,
)

_ENDED = (TaskStatus.SUCCEEDED, TaskStatus.FAILED, TaskStatus.CANCELLED)
_IDLE = (TaskStatus.REUSED, TaskStatus.BLOCKED, TaskStatus.SKIPPED, TaskStatus.REMOVED)


class JudgeTask(Struct, frozen=True):
    """Decide whether this task can be reused. Answer with `reusable`, `outdated`, `defer` or `refuse`."""

    task: Task


class JudgeBatch(Struct, frozen=True):
    """Pass any of these tasks that are unchanged to `all_reusable`, or new to `all_assumed`. The rest get a `JudgeTask`."""

    tasks: list[Task]


class StartTask(Struct, frozen=True):
    """Run this task. Answer with `succeeded`, `failed`, `tolerated` or `recall`; in a dry run, with `assume`."""

    task: Task


class MoveToStale(Struct, frozen=True):
    """These tasks are blocked or left out, so their earlier results must not look current."""

    node: Task | Later


class DeleteTemp(Struct, frozen=True):
    """Delete this temp output, which nothing needs any more."""

    task: Task
    output: str


class ReportError(Struct, frozen=True):
    """Tell the user of an error that keeps these tasks from running."""

    node: Task | Later
    error: PipelineError


Action = JudgeBatch | JudgeTask | StartTask | MoveToStale | DeleteTemp | ReportError


class TaskGraph:
    """Tracks which tasks are wanted, waiting and done. Call `next_action`, carry it out, and report back."""

    def __init__(
        self,
        frontend: Frontend,
        targets: Targets,
        task_counts: TaskCounter,
        deletes_early: bool = True,
        frozen: Collection[str] = (),
        has_batches: bool = False,
    ) -> None:
        """The tasks named in `frozen` keep their temp outputs, and never run again to remake one.

        `has_batches`: the first actions are `JudgeBatch`. No task may have been counted yet.
        """
        self._batches = ready_batches(frontend.steps, targets, self._try_binding) if has_batches else None
        self._frozen = frozen
        self._targets, self._task_counts, self._deletes_early = targets, task_counts, deletes_early
        self._frontend = frontend
        self.temp, self._foresight = TempOutputs(frontend), Foresight(frontend)
        # Each task that runs only to remake a temp output, and a task that needs it.
        self.remaking: dict[Task, Task] = {}
        # In a dry run: what depends on a table or optional output that a task would write first.
        self.undecided: list[Task | Later] = []
        # What each node has had to wait for before it could be expanded, or given values.
        self.pending_on: dict[Node, list[Node]] = {}
        # A task that remade its temp output wrote something else, so tasks that were reused must be judged again.
        self.needs_another_pass = False
        # Tasks that ran to remake a temp output, and wrote something else, or failed.
        self._not_remade: set[Task] = set()
        # The tasks that were left out: each with the one whose failure skipped it, or None if `when` removed it.
        self.left_out: dict[Task, Task | None] = {}
        # What was skipped, or went on without something that was, and so will be due again once that is mended.
        self._short: set[Node] = set()
        self._skipped_writers: set[str] = set()
        self.is_halted = False
        self._actions: deque[Action] = deque()
        self._ready: deque[Node] = deque()
        self._running_readers: Counter[Task] = Counter()
        self._producers_of: dict[Task, set[Task]] = {}
        self._held_back: set[Task] = set()
        for step in targets.wanted_steps(frontend.steps):
            self._want(step.root)

    def next_action(self) -> Action | None:
        """Return the next thing to do, or None if all must wait for tasks that are under way."""
        if self._batches and not self.is_halted:
            if tasks := next(self._batches, None):
                return JudgeBatch(tasks)
            self._batches = None
        while self._ready and not self._actions:
            self._advance(self._ready.popleft())
        while self._actions:
            action = self._actions.popleft()
            if not (self.is_halted and isinstance(action, JudgeTask | StartTask)):
                return action
        return self.next_action() if self._ready else None

    def look_ahead(self) -> bool:
        """Want the generators that waiting tasks are likely to need. Return whether there were any."""
        for task in (found := [] if self.is_halted else list(self._foresight.generators())):
            self._want(task, is_ahead=True)
        return bool(found)

    def withdraw(self, node: Node) -> bool:
        """Cease to want a node that has met trouble, if nothing is sure to need it yet. Return whether that was so."""
        nodes = self._foresight.only_ahead(node)
        for one in nodes:
            for waiter in one.waiters or ():
                waiter.missing -= 1
            one.state, one.waiters = State.UNWANTED, None
            self._foresight.ahead.remove(one)
            if isinstance(one, Task):
                self._stop_reading(one)
                if self._task_counts.statuses[one.name] not in _ENDED:
                    self._task_counts.forget(one.step.name, one.name)
        return bool(nodes)

    def halt(self) -> None:
        """Start nothing more."""
        self.is_halted = True
        self._ready.clear()

    def reusable(self, task: Task, result: Result, gone: set[str]) -> None:
        """Mark a task as done with an earlier result. `gone` are its temp outputs that have been deleted."""
        self._count(task, TaskStatus.REUSED)
        task.result = result
        if gone:
            self.temp.gone[task] = gone
        self._finish(task)

    def all_reusable(self, results: Mapping[Task, Result]) -> None:
        """Do as `reusable` for some tasks of a batch, of which no output is gone."""
        done = State.DONE
        for task, result in results.items():
            task.state, task.result = done, result
        if results:
            step, has_temp = task.step, task.step.temp_outputs or self.temp.may_read_any(task)
            self._task_counts.record_new(step.name, [task.name for task in results], TaskStatus.REUSED)
            for task in results if has_temp else ():
                self._delete_unneeded(self.temp.release(task))

    def all_assumed(self, tasks: Sequence[Task]) -> None:
        """Do as `assume` for some tasks of a batch."""
        done = State.DONE
        for task in tasks:
            task.state = done

    def defer(self, task: Task, others: Sequence[Task]) -> None:
        """Have a task judged again once these other tasks are done."""
        task.needs, task.state = (*task.needs, *others), State.WAITING
        self._ready.append(task)

    def outdated(self, task: Task) -> None:
        """Have a task run, once any deleted temp output that it reads has been made again."""
        producers = set()
        if self.temp.may_read_any(task):
            is_lacking = any(output in self.temp.gone.get(one, ()) for one, output in outputs_used(task))
            if is_lacking and self.withdraw(task):
                return
            for producer, output in outputs_used(task) if self._frozen else ():
                if producer.name in self._frozen and output in self.temp.gone.get(producer, ()):
                    message = f"{task.name} must run, but the temp output of {producer.name} is gone, and that is frozen"
                    hint = f"`wf unfreeze {producer.name}` has it made again; `wf accept {task.name}` keeps what there is"
                    self.refuse(task, user_error(message, task.step.position, hint))
                    return
            for producer, output in outputs_used(task):
                if producer.step.temp_outputs:
                    producers.add(producer)
                    if producer.state is State.DONE and output in self.temp.gone.get(producer, ()):
                        self._remake_temp(producer, task)
            # Remaking a temp output also does again what this task comes `after`.
            followed = (leaf.task for leaf in leaves(task.values or ()) if isinstance(leaf, AfterRef))
            producers.update(one for one in followed if one.step.temp_outputs)
        task.state = State.WAITING
        if self._must_wait(task, list(producers)):
            return
        if self._running_readers[task]:
            # Its new results would replace files that these are reading.
            self._held_back.add(task)
            return
        if producers:
            self._producers_of[task] = producers
            self._running_readers.update(producers)
        task.state = State.SUBMITTED
        self._actions.append(StartTask(task))

    def succeeded(self, task: Task, result: Result) -> None:
        self._count(task, TaskStatus.SUCCEEDED)
        if task in self.remaking and task.result and not same_content(task.result, result):
            # Whatever was reused came from what it wrote before, and must not be mixed with this.
            self.needs_another_pass = True
            self._not_remade.add(task)
            self.halt()
        task.result = result
        self._end_run(task)
        self._finish(task)

    def recall(self, task: Task) -> None:
        """Take back a task whose adopted job left a result that will not do. The caller then judges it again."""
        task.state = State.JUDGING
        self._stop_reading(task)

    def unsettled(self) -> set[Task]:
        """Return the tasks that others relied on, and that then ran again for a temp output without ending the same."""
        return self._not_remade | self.remaking.keys()

    def assume(self, task: Task) -> None:
        """Mark a task as done with no result, because in a dry run it would run, or might."""
        self._end_run(task)
        self._settle(task, State.DONE)

    def failed(self, task: Task) -> None:
        self._count(task, TaskStatus.FAILED)
        if task in self.remaking:
            self._not_remade.add(task)
        self._end_run(task)
        self._settle(task, State.FAILED)

    def tolerated(self, task: Task) -> None:
        """Have the run go on without a task that has failed."""
        self._count(task, TaskStatus.FAILED)
        self._end_run(task)
        self._leave_out(task, task)

    def refuse(self, node: Task | Later, error: PipelineError) -> None:
        """Block a task, or the tasks that a `Later` stands for, because of an error in the pipeline."""
        if self.withdraw(node):
            return
        self._actions.append(ReportError(node, error))
        if isinstance(node, Task):
            self._end_run(node)
        self._settle(node, State.BLOCKED)

    def conclude(self) -> None:
        """Delete the temp outputs whose deletion was put off. Call it when nothing is left to run."""
        self._deletes_early = True
        self._delete_unneeded(self.temp.all_producers())

    def _count(self, task: Task, status: TaskStatus) -> None:
        """Set a task's status. What it did in an earlier pass of this run stands, unless it runs again."""
        before = self._task_counts.statuses.get(task.name)
        if not before or not (status is TaskStatus.WANTED or (status in _IDLE and before in _ENDED)):
            self._task_counts.record(task.step.name, task.name, status)

    def _want(self, node: Node, is_ahead: bool = False) -> None:
        if node.state is State.UNWANTED:
            if is_ahead:
                self._foresight.ahead.add(node)
            node.state = State.WAITING
            self._ready.append(node)
            if isinstance(node, Task):
                self._count(node, TaskStatus.WANTED)

    def _advance(self, node: Node) -> None:
        if node.state is not State.WAITING or self.is_halted:
            return
        if isinstance(node, Group):
            if not self._must_wait(node, node.tasks):
                if self._short and not self._short.isdisjoint(node.tasks):
                    self._short.add(node)
                self._settle(node, State.DONE)
            return
        assert isinstance(node, Task | Later)
        try:
            if isinstance(node, Task):
                self._advance_task(node)
            else:
                self._expand(node)
        except Pending as pending:
            self._foresight.note(node)
            self.pending_on.setdefault(node, []).extend(pending.nodes)
            if not self._must_wait(node, [one for one in pending.nodes if not _has_ended(one)]):
                self.undecided.append(node)
                self._settle(node, State.DONE)
        except LeftOut as left_out:
            assert isinstance(node, Task)
            self._leave_out(node, left_out.cause and self.left_out[left_out.cause])
        except PipelineError as error:
            self.refuse(node, error)

    def _advance_task(self, task: Task) -> None:
        if task.values is None:
            self._bind(task)
        # The gate comes first, so that nothing is run for a task that is then removed.
        while not self._must_wait(task, task.gate or task.needs):
            if task.awaited and task.must_rebind():
                self._bind(task)
                continue
            if not (task.gate and self._must_wait(task, task.needs)):
                task.state = State.JUDGING
                if task in self.remaking:
                    self.outdated(task)
                else:
                    self._actions.append(JudgeTask(task))
            return
        if task.gate:
            self._foresight.note(task)

    def _bind(self, task: Task) -> None:
        self._frontend.bind(task)
        earlier = self.temp.release(task)
        self.temp.hold(task)
        self._delete_unneeded([*earlier, *self.temp.resolve(task)])

    def _try_binding(self, task: Task) -> None:
        # Whatever goes wrong is met again when the task's own turn comes.
        with suppress(Pending, LeftOut, PipelineError):
            self._bind(task)

    def _leave_out(self, task: Task, failed: Task | None) -> None:
        """Skip a task because of one that `failed` or, with None, remove it."""
        self.left_out[task] = failed
        self._count(task, TaskStatus.SKIPPED if failed else TaskStatus.REMOVED)
        self._settle(task, State.SKIPPED if failed else State.REMOVED)
        self._actions.append(MoveToStale(task))
        if failed:
            self._short.add(task)
        else:
            self._delete_unneeded([*self.temp.release(task), *self.temp.resolve(task)])
        for step in self._frontend.steps.values() if task.step.gives_tasks else ():
            if task.step.name in step.awaits.values():
                unborn = Later(step, dict(zip(task.step.each, task.key, strict=True)))
                if set(task.step.each) <= set(step.each):
                    self._actions.append(MoveToStale(unborn))
                if failed:
                    self.temp.keep_for(unborn)
        if failed and task.step.gives_tasks:
            self._skipped_writers.add(task.step.name)

    def _expand(self, later: Later) -> None:
        children = self._frontend.expand(later)
        done = State.DONE
        for child in [child for child in children if child.state is not done]:
            if not self._targets or self._targets.covers(child):
                self._want(child)
                self._foresight.ahead.discard(child)
        self._delete_unneeded(self.temp.resolve(later, children))
        later.state = State.DONE

    def _must_wait(self, node: Node, needs: Sequence[Node]) -> bool:
        """Make a node wait for those of `needs` that are not done. Return True if it must, or is now blocked."""
        is_blocked = False
        for need in needs:
            if need.state is not State.DONE and not need.is_gone:
                # Even so the others are wanted: their work will be needed once the failure is mended.
                is_blocked |= need.state in (State.FAILED, State.BLOCKED)
                self._want(need, node in self._foresight.ahead)
                need.waiters = need.waiters or []
                need.waiters.append(node)
                node.missing += 1
        if is_blocked:
            self._settle(node, State.BLOCKED)
        return node.missing > 0

    def _settle(self, node: Node, state: State) -> None:
        """Give a node its final state, and wake or block the nodes that wait for it."""
        settled = [node]
        node.state = state
        while settled:
            node = settled.pop()
            if node.state is State.BLOCKED and isinstance(node, Task | Later) and node not in self.remaking:
                self._actions.append(MoveToStale(node))
                if isinstance(node, Task):
                    self._count(node, TaskStatus.BLOCKED)
            waiters, node.waiters = node.waiters or (), None
            for waiter in reversed(waiters):
                waiter.missing -= 1
                if waiter.state is State.WAITING and node.state is not State.DONE and not node.is_gone:
                    waiter.state = State.BLOCKED
                    settled.append(waiter)
                elif not waiter.missing:
                    # First, so that a sample moves on before new ones are looked at.
                    self._ready.appendleft(waiter)

    def _finish(self, task: Task) -> None:
        self._settle(task, State.DONE)
        self._foresight.ahead.discard(task)
        if self._short and not (
            self._short.isdisjoint(task.needs)
            and self._skipped_writers.isdisjoint(task.step.takes_values_from)
        ):
            # It keeps the temp outputs that it reads, or they would have to be made again.
            self._short.add(task)
        else:
            self._delete_unneeded(self.temp.release(task))

    def _remake_temp(self, producer: Task, consumer: Task) -> None:
        self.remaking[producer] = consumer
        self.temp.hold(producer)
        producer.state = State.WAITING
        self._ready.append(producer)

    def _end_run(self, task: Task) -> None:
        if task in self.remaking:
            del self.remaking[task]
            self.temp.gone.pop(task, None)
        self._stop_reading(task)

    def _stop_reading(self, task: Task) -> None:
        for producer in self._producers_of.pop(task, ()):
            self._running_readers[producer] -= 1
            if not self._running_readers[producer] and producer in self._held_back:
                self._held_back.remove(producer)
                self._ready.append(producer)

    def _delete_unneeded(self, producers: Iterable[Task]) -> None:
        if self._deletes_early and not self.needs_another_pass:
            self._actions.extend(
                DeleteTemp(task, name)
                for task in producers
                if task.name not in self._frozen
                for name in self.temp.take_unneeded(task)
            )


def _has_ended(node: Node) -> bool:
    """Return whether a group that nothing has waited for yet has only tasks that have ended."""
    is_new = isinstance(node, Group) and node.state is State.UNWANTED
    return is_new and all(task.state is State.DONE or task.is_gone for task in tasks_in([node]))


def same_content(one: Result, other: Result) -> bool:
    """Return whether two results have the same outputs, with the same bytes."""
    digests = [{path: state.digest for path, state in result.files.items()} for result in (one, other)]
    return one.outputs == other.outputs and digests[0] == digests[1]
