"""The `wf` command. Start at `running.py`. A command imports the engine only when it runs, so that help is quick."""

import contextlib
import gc
import os
import sys

import click

from workflow.cli import authoring, completion, history, keeping, running, watching
from workflow.cli.options import print_json
from workflow.model.errors import BusyError, PipelineError, Problem
from workflow.state.remedies import remedy_for

INPUT_IS_WRONG, BUSY, INTERRUPTED = 2, 4, 130

FIRST_COMMANDS = ("init", "run", "plan", "status", "logs")
OTHER_COMMANDS = {
    "Running": ("resume", "prepare", "cancel", "debug", "doctor"),
    "Looking back": ("report", "history", "tasks"),
    "Keeping results": ("accept", "freeze", "unfreeze", "verify", "du", "clean"),
    "Writing pipelines": ("check", "graph", "steps", "schema", "completion"),
}

# The end of each command's help.
EXAMPLES = {
    "run": {
        "pipeline.yaml": "all that is not up to date",
        "pipeline.yaml align/liver": "one task, and what it needs",
        "pipeline.yaml --set genome=hg38.fa -j 8": "with a param, on 8 CPUs",
        "pipeline.yaml --scheduler slurm": "on a cluster",
    },
    "plan": {"pipeline.yaml": "what would run", "pipeline.yaml --set depth=20": "what a change would cost"},
    "check": {"pipeline.yaml --params study.yaml": "before a long run"},
    "status": {"--watch": "follow a run from another terminal", "-o other --json": "for a script"},
    "logs": {
        "align/liver --follow": "a task's output, as it comes",
        "results/call/liver/variants.vcf": "where a file came from",
    },
    "cancel": {"-o results": "finished tasks are kept"},
    "accept": {"align -n": "which results would be kept, and despite what", "align merge/liver": "keep them"},
    "clean": {
        "--dry-run": "what would be freed",
        "align --only failed --older-than 30d": "less",
        "--all": "more",
    },
    "resume": {"-o /lab/results": "a colleague's run", "--set depth=20": "with one change"},
    "debug": {"align/liver": "a shell", "count/liver --pdb": "Python's debugger"},
    "history": {"3": "one run", "3 4": "what changed between two"},
    "tasks": {"--by project --since 2026-03-01": "a bill", "align --format tsv": "for a spreadsheet"},
    "freeze": {
        "--where \"project == 'Smith'\"": "after a delivery",
        "align/liver -n": "what it would take in",
    },
    "unfreeze": {"align/liver": "to have it made again"},
    "verify": {"align": "one step", "--publish /delivery": "all, with a published folder"},
    "du": {"--by project": "who takes the space"},
    "graph": {"pipeline.yaml > steps.svg": "a picture", "pipeline.yaml --format mermaid": "for a README"},
    "report": {"--html report.html": "one page, to open or send", "--crate study": "to archive or publish"},
    "doctor": {
        "--scheduler slurm": "with no profile",
        "pipeline.yaml --profile site.yaml": "with its requests",
    },
    "init": {"my-project": "in a new folder", "--profile": "on a login node"},
    "steps": {"| less": "a page at a time", "--search bwa": "wrappers too"},
    "prepare": {"pipeline.yaml --profile site.yaml": "on a host with a network"},
    "schema": {"pipeline > pipeline.schema.json": "for an editor's YAML plug-in"},
    "completion": {"bash >> ~/.bashrc": "once; then open a new shell"},
}


class _Commands(click.Group):
    """The commands. Its help explains a beginner's five, and only names the others."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, self.commands[name].get_short_help_str(100)) for name in FIRST_COMMANDS]
            )
        with formatter.section("More, each with its own --help"):
            formatter.write_dl([(group, ", ".join(names)) for group, names in OTHER_COMMANDS.items()])


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="wf-engine", prog_name="wf")
def wf() -> None:
    """Run pipelines, and resume them by typing the same command.

    \b
    wf init my-project && cd my-project
    wf run pipeline.yaml
    wf run pipeline.yaml --scheduler slurm
    """


def _examples(name: str) -> str:
    examples = EXAMPLES[name]
    width = max(map(len, examples))
    lines = (f"  wf {name} {words:<{width}}  # {purpose}" for words, purpose in examples.items())
    return "\n".join(["\b", "Examples:", *lines])


for module in (running, watching, history, keeping, authoring, completion):
    for command in module.COMMANDS:
        command.epilog = _examples(command.name) if command.name in EXAMPLES else None
        completion.add_completers(command)
        wf.add_command(command)


def _explained(error: Exception) -> BaseException:
    """Print an error that ends a command, and return it in wf's terms."""
    if isinstance(error, click.Abort):
        return KeyboardInterrupt()
    if isinstance(error, click.ClickException):
        error.show()
        return error
    if isinstance(error, OSError):
        error = PipelineError(
            Problem(f"{error.filename or 'error'}: {error.strerror or error}", hint=remedy_for(error))
        )
    elif not isinstance(error, PipelineError):
        error = PipelineError(
            Problem("ran out of memory; run the data in batches, or where more memory is allowed")
        )
    errors = sum(not problem.warning for problem in error.problems)
    click.echo(f"{error}\n{errors} errors" if errors > 1 else str(error), err=True)
    return error


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        # Names of tasks become paths, which must be the same bytes under every locale.
        words = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, words, os.environ | {"PYTHONUTF8": "1"})
    # A plan is millions of objects that all live to the end, and the collector would keep walking them.
    gc.set_threshold(200_000, 50, 100)
    try:
        status = wf(standalone_mode=False)
    except (click.ClickException, click.Abort, PipelineError, OSError, MemoryError) as error:
        explained = _explained(error)
        status = (
            BUSY
            if isinstance(error, BusyError)
            else INTERRUPTED
            if isinstance(error, click.Abort)
            else INPUT_IS_WRONG
        )
        if "--json" in sys.argv:
            from workflow.state.status import report_of_error

            with contextlib.suppress(OSError):
                print_json(report_of_error(explained))
    gc.freeze()
    sys.exit(status)
