"""What the wanted tasks need from outside the pipeline: files, programs and secrets."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from schedulers.combined import Lane, route
from schedulers.local.gpus import local_devices
from workflow.model.errors import Problem, abbreviate, plural
from workflow.model.names import is_url
from workflow.model.resources import asked_resources
from workflow.model.site import Site
from workflow.model.targets import Targets
from workflow.model.task import File, Task, ValueList, leaves
from workflow.software.downloads import why_not_fetchable
from workflow.yaml.tables.table import StaticTable
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.plan import Plan

_MOST_LISTED, _MOST_SHOWN = 200, 5
# A password, even one whose slashes make the address malformed.
_AFTER_USER = re.compile(r":(?!//|\d+/).*@")


def check_surroundings(
    plan: Plan, targets: Targets, site: Site, cpus: int | None, results: str | None = None
) -> Iterator[Problem]:
    """Yield an error for each input, program or secret that the targets need and that is not there."""
    tasks, open_steps = targets.reachable(plan.specs)
    seen: set[ValueList] = set()
    files = [leaf for task in tasks for leaf in leaves(task.values or (), seen) if isinstance(leaf, File)]
    for spec in open_steps:
        files += _files_named_by(plan.steps[spec.name], plan, whole_columns=not targets)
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
        File(os.path.abspath(file), table.spec.position) for table in static for file in table.whole.files
    ]
    own = _among_results([*sheets, *distinct.values()], os.path.realpath(results)) if results else {}
    yield from islice(own.values(), _MOST_SHOWN)
    yield from _missing(
        file
        for path, file in distinct.items()
        if path not in own and path not in plan.catalog.searches.archived
    )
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
        is_unknown = declared.software or (own_path and own_path.placeholders)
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


def _files_named_by(step: StepTasks, plan: Plan, whole_columns: bool) -> Iterator[File]:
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


def _among_results(files: Iterable[File], results: str) -> dict[str, Problem]:
    """Return errors, by path, for inputs in or around the results. A path makes no edge, so no task would wait."""
    real_folder = cache(lambda folder: os.path.join(os.path.realpath(folder), ""))
    inside, found = f"{results}/", {}
    for file in (file for file in files if file.tracked and not is_url(file.path)):
        folder, _, name = file.path.rpartition("/")
        real = f"{real_folder(folder or '/')}{name}/"
        if real.startswith(inside):
            step = real.removeprefix(inside).partition("/")[0]
            hint = f"refer to the output, as in ${{{{ {step or 'step'}.NAME }}}}; or copy the file elsewhere"
            found[file.path] = Problem(
                f"the input {file.path} is among this run's results", file.named_at, hint
            )
        elif inside.startswith(real):
            hint = "name the files that the step reads, or put the results elsewhere with -o"
            found[file.path] = Problem(f"the input {file.path} holds this run's results", file.named_at, hint)
    return found


def _missing(files: Iterable[File]) -> Iterator[Problem]:
    absent = [file for file in files if not os.access(file.path, os.R_OK)]
    urls = [file for file in reversed(absent) if is_url(file.path)]
    for why, file in {why_not_fetchable(file.path): file for file in urls}.items():
        if why:
            yield Problem(f"{_AFTER_USER.sub(':***@', file.path)} cannot be fetched", file.named_at, why)
    if local := [file for file in absent if not is_url(file.path)]:
        hint = "a relative path is relative to the file that it is written in"
        if (at := local[0].named_at) and not at.column:
            hint = "a path starts from the folder of its sheet; to start from the pipeline's, give the table `base: .`"
        if "may not" in _fault(local[0].path):
            hint = "ask its owner for access"
        elif re.search(r"/(ftp|www)\.[^/]+\.[a-z]+/", local[0].path):
            hint = "an address needs its scheme, such as ftp://"
        if len(local) == 1:
            yield Problem(f"the input {local[0].path} {_fault(local[0].path)}", local[0].named_at, hint)
        else:
            named = [(file.named_at, file.path) for file in local if file.named_at]
            lines = [f"{at.file}:{at.line}: {path} {_fault(path)}" for at, path in named]
            listed = abbreviate(lines, _MOST_LISTED, "\n    ")
            message = f"{plural(len(local), 'input')} cannot be read:\n    {listed}"
            yield Problem(message, local[0].named_at, hint)


def _fault(path: str) -> str:
    try:
        os.stat(path)
    except PermissionError:
        return "is in a folder that you may not enter"
    except OSError:
        return "is a broken link" if os.path.islink(path) else "does not exist"
    return "may not be read by you"
