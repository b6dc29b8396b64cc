"""`wf debug`: setting a task up in a scratch folder, with today's code and the results upstream as they are."""

import os
import shlex
import signal
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from steps.attempt import SCRIPT, UNSEEN_FAILURE, WORK, Attempt, Resources
from steps.files import read_start
from steps.python.call import DEBUGGER
from steps.run.execute import make_work_folder
from steps.run.launch import Launcher, Refused
from steps.staging import stage
from workflow.engine.as_they_are import AsTheyAre
from workflow.engine.attempts import bare_attempt
from workflow.engine.provisioning import get_now
from workflow.model.errors import PipelineError, abbreviate, user_error
from workflow.model.frontend import Frontend
from workflow.model.names import is_url
from workflow.model.render import Rendering
from workflow.model.resources import asked_resources, capped
from workflow.model.software import InstallDirs, Provision
from workflow.model.targets import Targets
from workflow.model.task import File, State, Task, file_leaves, tasks_in
from workflow.software.downloads import download_of
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path
from workflow.state.objects import Objects
from workflow.state.storage import at_hand

TASK_SCRIPT = "task.sh"


def prepare(
    frontend: Frontend, layout: Layout, target: str, folder: str, mode: str, notify: Callable[[str], None]
) -> Attempt:
    """Write a task's script into an empty folder. It opens a "shell", or will "run" the task, or do so under "pdb"."""
    journal = Journal(layout)
    task = _find(frontend, layout, journal, target)
    step, places = task.step, InstallDirs(layout.own, frontend.site.store)
    if mode == "pdb" and (not step.function or step.is_iterative or step.has_ranks):
        raise user_error(
            f"--pdb is for a Python step of one process, which {step.name} is not", hint="leave it out"
        )
    rendering = Rendering(task, layout.results, "", {})
    urls = [leaf.path for leaf in file_leaves(task) if isinstance(leaf, File) and is_url(leaf.path)]
    needs: list[Provision] = [download_of(layout.own, url, Objects()) for url in urls]
    for need in [*needs, *(step.software.provisions(places) if step.software else ())]:
        get_now(need, notify)
    reads = [rendering.words(leaf)[0] for leaf in file_leaves(task)]
    for leaf in (leaf for leaf in file_leaves(task) if not isinstance(leaf, File)):
        at_hand(layout.current(leaf.task.name))
    for path in reads:
        if not os.path.exists(path):
            raise user_error(
                f"the input {display_path(path)} of {task.name} is gone",
                hint="bring it back, or run its task with --force",
            )
    attempt = bare_attempt(
        task,
        frontend,
        layout.results,
        folder,
        f"{folder}/checkpoint",
        1,
        _resources(task, frontend, journal),
        None,
    )
    attempt = replace(
        attempt,
        env=attempt.env | ({DEBUGGER: "1"} if mode == "pdb" else {}),
    )
    make_work_folder(attempt)
    for name in ("checkpoint", "tmp"):
        os.mkdir(f"{folder}/{name}")
    stage(attempt)
    shell = partial(_in_place_of_work, attempt, mode)
    try:
        launcher = Launcher(os.environ, os.environ, False, dict)
        if step.software:
            return launcher.write_script(step.software.wrap(attempt, places, reads, shell))[0]
        return launcher.write_script(attempt, shell)[0]
    except Refused as error:
        raise user_error(f"{task.name} cannot run on this host: {error}") from None


def enter(attempt: Attempt, frontend: Frontend, notify: Callable[[str], None]) -> int:
    """Run a prepared script on this terminal, and return its exit status."""
    others = {name for step in frontend.steps.values() for name in step.secrets} - set(attempt.secrets)
    environment = {name: value for name, value in os.environ.items() if name not in others}
    # Ctrl-C is for the shell. A handler, unlike SIG_IGN, is not inherited.
    earlier = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        code = subprocess.call(
            ["bash", f"{attempt.folder}/{SCRIPT}"], env=environment | {"TMPDIR": f"{attempt.folder}/tmp"}
        )
    finally:
        signal.signal(signal.SIGINT, earlier)
    if fault := read_start(f"{attempt.folder}/{UNSEEN_FAILURE}").partition("\n")[0]:
        notify(f"the task would fail: {fault}")
    return 128 - code if code < 0 else code or int(bool(fault))


def _find(frontend: Frontend, layout: Layout, journal: Journal, target: str) -> Task:
    wanted = Targets([target])
    if problems := list(wanted.unknown(frontend.steps, ())):
        raise PipelineError(*problems)
    AsTheyAre(frontend, layout, journal).settle(wanted)
    tasks = [
        task
        for step in wanted.wanted_steps(frontend.steps)
        for task in step.tasks.values()
        if wanted.covers_name(task.name)
    ]
    if len(tasks) > 1:
        raise user_error(
            f'"{target}" has {len(tasks):,} tasks',
            hint=f"name one: {abbreviate([task.name for task in tasks], 20)}",
        )
    if not tasks:
        raise user_error(
            f'there is no task "{target}" so far', hint="run the steps that write its table first"
        )
    lacking = [one.name for one in tasks_in(tasks[0].needs) if not one.result and one.state is State.DONE]
    if lacking or tasks[0].values is None or tasks[0].lacks_values:
        what = abbreviate(lacking, 3) or "a task before it"
        raise user_error(
            f"{tasks[0].name} needs {what}, which has no result", hint="run that first, or debug that"
        )
    return tasks[0]


def _resources(task: Task, frontend: Frontend, journal: Journal) -> Resources:
    """Return what the task asks for, given its inputs' size when it last ran, with no more CPUs than this host has."""
    last = journal.failed.get(task.name) or journal.results.get(task.name)
    size = (last and last.grant and last.grant.input_bytes) or 2**30
    asked = capped(asked_resources(task, 1, lambda: size), frontend.site.most)
    return replace(asked, cpus=min(asked.cpus, os.cpu_count() or 1))


def _in_place_of_work(attempt: Attempt, mode: str, work: str) -> str:
    """Save a task's own commands as a script, and return the commands that run it, or open a shell beside it."""
    script, start = Path(attempt.folder, TASK_SCRIPT), Path(attempt.folder, "bashrc")
    strict = f"set -euo pipefail\nshopt -s inherit_errexit\ncd {shlex.quote(f'{attempt.folder}/{WORK}')}\n"
    script.write_bytes(os.fsencode(f"{strict}{work}\n"))
    if mode != "shell":
        # As in a run, only the debugger gets the terminal's input.
        return f"source {shlex.quote(str(script))}{'' if mode == 'pdb' else ' </dev/null'}\n"
    # A prompt expands what is in it, so the name comes by way of a variable.
    start.write_bytes(
        os.fsencode(f"_wf_task={shlex.quote(attempt.task)}\nPS1='($_wf_task) \\W\\$ '\nunset HISTFILE\n")
    )
    return (
        f'declare -fx $(compgen -A function) >/dev/null\nexec "$BASH" --rcfile {shlex.quote(str(start))} -i\n'
    )
