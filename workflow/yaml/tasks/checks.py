"""What the wanted tasks need from outside the pipeline: files, programs and secrets."""

import os
import shutil
from collections.abc import Iterable, Iterator
from functools import cache

from schedulers.combined import Lane, is_in_pod, route
from schedulers.local.gpus import local_devices
from workflow.model.errors import Problem, plural
from workflow.model.resources import asked_resources
from workflow.model.site import Site
from workflow.model.targets import Targets
from workflow.model.task import File, Task, input_files, leaves
from workflow.software.inputs import input_problems
from workflow.yaml.tables.table import StaticTable
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.plan import Plan


def check_surroundings(
    plan: Plan, targets: Targets, site: Site, cpus: int | None, results: str | None = None
) -> Iterator[Problem]:
    """Yield an error for each input, program or secret that the targets need and that is not there."""
    tasks, open_steps = targets.reachable(plan.specs)
    files = input_files(tasks)
    for spec in open_steps:
        files += files_named_by(plan.steps[spec.name], plan, whole_columns=not targets)
    # A step with a mistake has no tasks, but its text still shows some of what it needs.
    wrong = [
        step
        for step in plan.steps.values()
        if step.declared.is_wrong and not step.declared.keys.scalar("when")
    ]
    files += [file for step in wrong for file in plan.binders[step.name].fixed_files]
    distinct = {file.path: file for file in files}
    static = [table for table in plan.catalog.tables if isinstance(table, StaticTable)]
    sheets = [
        File(os.path.abspath(file), table.spec.position)
        for table in static
        for file in table.whole.files
        if "://" not in file
    ]
    yield from input_problems(list(distinct.values()), sheets, plan.catalog.searches.archived, results)
    used = {task.step for task in tasks} | open_steps | {step.spec for step in wrong}
    if any(step.has_ranks for step in used):
        from workflow.model.placements import placement_problems

        yield from placement_problems(tasks, site, cpus, os.environ)
    if any("gpus" in step.resources for step in used):
        yield from _lacking_gpus(tasks, site)
    for step in (step for step in plan.steps.values() if step.spec in used):
        declared = step.declared
        own_path = declared.env.get("PATH")
        if declared.software:
            yield from declared.software.problems(os.environ)
        is_unknown = (
            declared.software
            or (own_path and own_path.placeholders)
            or is_in_pod(declared.kind, site.profile)
        )
        for tool, at in () if is_unknown else declared.tools.items():
            if not shutil.which(tool, path=own_path.source if own_path else os.environ.get("PATH")):
                hint = "install it, or add its folder to PATH"
                yield Problem(f'step "{step.name}" needs the program {tool}, which is not on PATH', at, hint)
        for name, at in declared.secrets.items():
            if name not in os.environ:
                message = f'step "{step.name}" needs the secret {name}, which is not set'
                yield Problem(message, at, f"export {name}=...")


def _lacking_gpus(tasks: Iterable[Task], site: Site) -> Iterator[Problem]:
    devices = cache(lambda: len(local_devices(site.profile.gpus.devices, os.environ)))
    for task in tasks:
        step = task.step
        is_local = "gpus" in step.resources and route(step.kind, site.profile) is not Lane.CLUSTER
        if is_local and not task.lacks_values and (asked := asked_resources(task).gpus) and asked > devices():
            hint = "run it on a cluster, or list this host's devices in CUDA_VISIBLE_DEVICES or the profile's gpus.devices"
            message = (
                f'step "{step.name}" asks for {plural(asked, "GPU")}, and wf finds {devices()} on this host'
            )
            yield Problem(message, step.resources["gpus"], hint)


def files_named_by(step: StepTasks, plan: Plan, whole_columns: bool) -> Iterator[File]:
    """Yield the files that a step's unbound tasks will need, unless a `when` or an `or` might spare them."""
    if (
        step.declared.when
        or step.declared.gates
        or not (step.awaits or any(task.values is None for task in step.tasks.values()))
    ):
        return
    yield from plan.binders[step.name].fixed_files
    for placeholder in (*step.declared.placeholders(), *step.declared.borrowed):
        term = placeholder.terms[0]
        if term.scope == "params" and (param := plan.declaration.params.get(term.name)) and not param.is_late:
            yield from (File(word, param.position) for word in param.words if param.type in ("file", "dir"))
        elif whole_columns and term.is_column and plan.catalog.has(term.name):
            table = plan.catalog.owner(term.name)
            if isinstance(table, StaticTable) and term.name in table.paths:
                place = table.columns.index(term.name)
                cells = (table.files(row[place], row[-1], ()) for row in table.whole.rows if row[place])
                yield from (leaf for leaf in leaves(cells) if isinstance(leaf, File))
