"""The `wf` command. Start at `running.py`. A command imports the engine only when it runs, so that help is quick."""

import gc
import os
import sys

import click

from workflow.cli import authoring, completion, running, watching
from workflow.model.errors import PipelineError, Problem, describe
from workflow.state.remedies import remedy_for

INPUT_IS_WRONG, INTERRUPTED = 2, 130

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
    "clean": {"--dry-run": "what would be freed"},
    "graph": {"pipeline.yaml > steps.svg": "a picture", "pipeline.yaml --format mermaid": "for a README"},
    "report": {"--html report.html": "one page, to open or send", "--crate study": "to archive or publish"},
    "doctor": {
        "--scheduler slurm": "with no profile",
        "pipeline.yaml --profile site.yaml": "with its requests",
    },
    "init": {"my-project": "in a new folder", "--profile": "on a login node"},
    "steps": {"| less": "a page at a time"},
    "schema": {"pipeline > pipeline.schema.json": "for an editor's YAML plug-in"},
    "completion": {"bash >> ~/.bashrc": "once; then open a new shell"},
}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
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


for module in (running, watching, authoring, completion):
    for command in module.COMMANDS:
        command.epilog = _examples(command.name) if command.name in EXAMPLES else None
        completion.add_completers(command)
        wf.add_command(command)


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        # Names of tasks become paths, which must be the same bytes under every locale.
        words = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, words, os.environ | {"PYTHONUTF8": "1"})
    # A plan is millions of objects that all live to the end, and the collector would keep walking them.
    gc.set_threshold(200_000, 50, 100)
    try:
        status = wf(standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = INTERRUPTED
    except PipelineError as error:
        errors = sum(not problem.warning for problem in error.problems)
        click.echo(f"{error}\n{errors} errors" if errors > 1 else str(error), err=True)
        status = INPUT_IS_WRONG
    except OSError as error:
        message = f"{error.filename or 'error'}: {error.strerror or error}"
        click.echo(describe(Problem(message, hint=remedy_for(error))), err=True)
        status = INPUT_IS_WRONG
    except MemoryError:
        advice = "run the data in batches, or where more memory is allowed"
        click.echo(f"wf: ran out of memory; {advice}", err=True)
        status = INPUT_IS_WRONG
    gc.freeze()
    sys.exit(status)
