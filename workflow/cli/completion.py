"""Completion in the shell. Click does the talking; this says what each word can be."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem, get_completion_class

from schedulers.backends import scheduler_names
from workflow.model.errors import PipelineError, Problems

if TYPE_CHECKING:
    from workflow.yaml.syntax.document import Entries

Completer = Callable[[click.Context, str], list[CompletionItem]]


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that makes Tab complete commands, steps and params."""
    script = get_completion_class(shell)
    assert script
    click.echo(script(click.get_current_context().find_root().command, {}, "wf", "_WF_COMPLETE").source())


def _starting(typed: str, words: Iterable[str]) -> list[CompletionItem]:
    return [CompletionItem(word) for word in words if word.startswith(typed)]


def _section(context: click.Context, key: str) -> "Entries | None":
    """Return a section of the pipeline being typed. Only the YAML is read, which is quick and needs no params."""
    from workflow.yaml.loading.pipeline import read_root

    # Click leaves the arguments unparsed while the last option still lacks its value.
    path = context.params.get("pipeline") or next(iter(context.args), None)
    with contextlib.suppress(PipelineError, OSError):
        return read_root(os.path.expanduser(path), Problems()).section(key) if path else None
    return None


def _steps(context: click.Context, typed: str) -> list[CompletionItem]:
    steps = _section(context, "steps")
    return _starting(typed, steps.entries if steps else ())


def _params(context: click.Context, typed: str) -> list[CompletionItem]:
    params = _section(context, "params")
    return _starting(typed, (f"{name}=" for name in (params.entries if params else ())))


def _tasks(context: click.Context, typed: str) -> list[CompletionItem]:
    """Complete a step that has run or, after a slash, one of its tasks. Failing those, complete a file."""
    from workflow.state.journal import Journal
    from workflow.state.layout import Layout

    with contextlib.suppress(PipelineError, OSError):
        journal = Journal(Layout(os.path.expanduser(context.params.get("results") or "results")))
        known = (*journal.results, *journal.failed, *journal.begun)
        tasks = [task for task in known if task.startswith(typed)]
        if len(steps := {task.partition("/")[0] for task in tasks}) > 1:
            return _starting(typed, sorted(steps))
        if tasks:
            return _starting(typed, sorted(set(tasks)))
    return _files(context, typed)


def _files(context: click.Context, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


# By the name of a parameter, which means the same in every command.
_COMPLETERS: dict[str, Completer] = {
    **dict.fromkeys(("pipeline", "params_file", "profile", "html"), _files),
    **dict.fromkeys(("results", "crate", "publish"), lambda _, typed: [CompletionItem(typed, type="dir")]),
    **dict.fromkeys(("targets", "force"), _steps),
    "settings": _params,
    "scheduler": lambda _, typed: _starting(typed, scheduler_names()),
    "task": _tasks,
}


class _Completed(click.types.StringParamType):
    """A text parameter that is completed by its entry in _COMPLETERS."""

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return _COMPLETERS[str(param.name)](ctx, incomplete)


def add_completers(command: click.Command) -> None:
    for parameter in command.params:
        if parameter.name in _COMPLETERS:
            parameter.type = _Completed()


COMMANDS = (completion,)
