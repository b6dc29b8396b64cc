"""The `wf` command. A command imports the engine only when it runs, so that help is quick."""

import gc
import os
import sys

import click

from workflow.cli import authoring, running, watching
from workflow.problems import PipelineError

INPUT_IS_WRONG, INTERRUPTED = 2, 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="wf-engine", prog_name="wf")
def wf() -> None:
    """Run pipelines, and resume them by typing the same command.

    \b
    wf init my-project && cd my-project
    wf run pipeline.yaml
    wf run pipeline.yaml --scheduler slurm
    """


for module in (running, watching, authoring):
    for command in module.COMMANDS:
        wf.add_command(command)


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        # Names of tasks become paths, which must be the same bytes under every locale.
        os.execve(
            sys.executable,
            [sys.executable, "-X", "utf8", *sys.orig_argv[1:]],
            os.environ | {"PYTHONUTF8": "1"},
        )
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
        click.echo(f"wf: {error.filename or 'error'}: {error.strerror or error}", err=True)
        status = INPUT_IS_WRONG
    except MemoryError:
        click.echo(
            "wf: ran out of memory; run the data in batches, or where more memory is allowed", err=True
        )
        status = INPUT_IS_WRONG
    gc.freeze()
    sys.exit(status)
