"""What would run and why, as text."""

from collections.abc import Iterator
from itertools import islice

from workflow.engine.plan import Preview, StepPreview
from workflow.model.errors import abbreviate, plural

_MOST_TASKS = 200


def describe_preview(preview: Preview) -> Iterator[str]:
    yield from (f"tables {join}" for join in preview.joins)
    for name, step in preview.steps.items():
        comment = f"  # {step.description.strip()}" if step.description else ""
        yield f"{name} ({step.lane}): {_counts(step)}{comment}"
        if step.notes:
            yield f"  ({'; '.join(step.notes)})"
        width = max(map(len, step.settings), default=0)
        yield from (f"  {key:<{width}}  {one.value}  # {one.origin}" for key, one in step.settings.items())
        if step.removed:
            yield f"  `when` removes {abbreviate(step.removed, 20)}"
        outdated = {
            task: ["it is outdated, and stays: " + "; ".join(why)] for task, why in step.frozen.items() if why
        }
        for verb, tasks in (("run", step.run), ("maybe", step.maybe), ("frozen", outdated)):
            for task, reasons in islice(tasks.items(), _MOST_TASKS):
                yield f"  {verb:<5} {task}: {'; '.join(reasons)}"
                if task in step.placements:
                    yield f"        {step.placements[task]}"
            if len(tasks) > _MOST_TASKS:
                yield f"  {verb:<5} {len(tasks) - _MOST_TASKS:,} more, which --json lists"
    steps = preview.steps.values()
    run, maybe = sum(len(step.run) for step in steps), sum(len(step.maybe) for step in steps)
    reused = sum(len(step.reused) for step in steps)
    more = ", and more once their tables are written" if any(step.awaits for step in steps) else ""
    if run or maybe:
        yield f"{plural(run, 'task')} would run{more}; {maybe:,} might; {reused:,} would be reused"
    else:
        yield f"nothing to do: {plural(reused, 'task')} would be reused"


def _counts(step: StepPreview) -> str:
    numbers = {
        "to run": len(step.run),
        "maybe": len(step.maybe),
        "reused": len(step.reused) - len(step.frozen),
        "frozen": len(step.frozen),
        "removed": len(step.removed),
    }
    parts = [f"{number:,} {what}" for what, number in numbers.items() if number]
    if step.awaits:
        parts.append(f"{'more ' if parts else ''}tasks once table {' and '.join(step.awaits)} is written")
    return ", ".join(parts) or "no tasks"
