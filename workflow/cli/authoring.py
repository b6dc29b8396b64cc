"""The commands for writing a pipeline."""

from pathlib import Path
from typing import Any

import click

from workflow.cli.options import (
    load_pipeline,
    pipeline_options,
    plain_results_option,
    print_json,
    typed_invocation,
)
from workflow.model.errors import Problems, abbreviate, plural, printable, user_error


@click.command()
@click.argument("pipeline")
@pipeline_options
def check(pipeline: str, **typed: Any) -> None:
    """Report every error in the pipeline, its sheets, inputs and tools."""
    from workflow.model.frontend import check_before_run
    from workflow.model.targets import Targets

    frontend = load_pipeline(typed_invocation(pipeline, **typed)).frontend()
    check_before_run(frontend, Targets(()))
    steps = frontend.steps.values()
    for step in steps:
        if not step.tasks and not step.awaits:
            click.echo(f'step "{step.name}" has no tasks', err=True)
    more = ", and more once their tables are written" if any(step.awaits for step in steps) else ""
    tasks = plural(sum(len(step.tasks) for step in steps), "task")
    click.echo(f"{pipeline} has no errors: {plural(len(steps), 'step')}, {tasks}{more}", err=True)


@click.command()
@click.argument("folder", default=".", type=click.Path(path_type=Path))
@click.option(
    "--profile",
    is_flag=False,
    flag_value="profile.yaml",
    metavar="[FILE]",
    help="Write only a profile.  [profile.yaml]",
)
@click.option("--scheduler", metavar="NAME", help="Whom to ask.  [the first that answers]")
def init(folder: Path, profile: str | None, scheduler: str | None) -> None:
    """Write a starter project, which runs as it is.

    With --profile, write a first profile instead, from what the cluster says of its queues and limits.
    """
    import shlex
    import shutil

    if profile:
        _write_profile(folder / profile, scheduler)
        return
    if scheduler:
        raise click.UsageError("--scheduler is for --profile")

    starter = Path(__file__).with_name("starter")
    files = (path for path in starter.rglob("*") if path.is_file() and path.suffix != ".pyc")
    names = [path.relative_to(starter) for path in files]
    if taken := [str(folder / name) for name in names if (folder / name).exists()]:
        hint = "name a new folder: wf init my-project"
        raise user_error(f"this would overwrite {abbreviate(sorted(taken))}", hint=hint)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(starter / name, folder / name)
    enter = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    click.echo(f"wrote a starter project. To run it: {enter}wf run pipeline.yaml", err=True)


def _write_profile(path: Path, scheduler: str | None) -> None:
    import shlex

    from workflow.cli.site import first_profile

    if path.exists():
        raise user_error(f"this would overwrite {path}", hint="name a new file: wf init --profile site.yaml")
    if scheduler == "local":
        raise user_error(
            "a local run needs no profile", hint="name a cluster's scheduler, or leave --scheduler out"
        )
    name, text = first_profile(scheduler)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    click.echo(f"wrote {path} for {name}. To try it: wf doctor --profile {shlex.quote(str(path))}", err=True)


@click.command()
@click.argument("pipeline", required=False)
@click.option(
    "--search", "word", metavar="WORD", help="Only those that mention it, and Snakemake's wrappers too."
)
def steps(pipeline: str | None, word: str | None) -> None:
    """List the steps that `use` can name, with their inputs and outputs.

    The wrappers are those of PIPELINE's `wrappers` key.  [pipeline.yaml]
    """
    from workflow.software.sources import Sources
    from workflow.yaml.help import describe_library, describe_wrappers
    from workflow.yaml.loading.profile import or_default, read_site

    lines = list(describe_library(word or ""))
    if pipeline or (
        word is not None
        and Path("pipeline.yaml").exists()
        and "wrappers" in Path("pipeline.yaml").read_text(errors="replace")
    ):
        sources = Sources(read_site(or_default(()), None, Problems()).store)
        lines += describe_wrappers(pipeline or "pipeline.yaml", sources, word or "")
    elif word is not None:
        click.echo(
            "to search Snakemake's wrappers too, name a pipeline that has the key `wrappers`", err=True
        )
    click.echo(printable("\n".join(lines)) or f'no step mentions "{word}"', err=not lines)


@click.command()
@click.argument("pipeline")
@plain_results_option
@pipeline_options
@click.option("--update", is_flag=True, help="Fetch branches, tags and imports again.")
def prepare(pipeline: str, results: str, update: bool, **typed: Any) -> None:
    """Get all code, software and downloads now, so that a run needs no network."""
    from workflow.engine.provisioning import prepare_all
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout

    if "://" in results:
        raise user_error(
            "results in S3 keep no software or downloads, so there is nothing to prepare there",
            hint="leave -o out",
        )
    frontend = load_pipeline(typed_invocation(pipeline, **typed), results, updates=update).frontend()
    got, invocation = prepare_all(frontend, Layout(results), say), frontend.invocation(results)
    for line in (
        *(
            f"{name} is commit {commit}"
            for name, commit in (invocation.commits.items() if invocation else ())
        ),
        *got,
    ):
        click.echo(printable(line))
    if late := [step.name for step in frontend.steps.values() if step.awaits]:
        say(f"any address that a task gives to {abbreviate(late)} is not known yet")
    say("all is ready")


@click.command()
@click.argument("kind", default="pipeline", type=click.Choice(["pipeline", "step", "profile"]))
def schema(kind: str) -> None:
    """Print JSON Schema, for editors."""
    from workflow.yaml.loading.profile import profile_shape
    from workflow.yaml.syntax import keys

    shape = {"pipeline": keys.PIPELINE, "step": keys.STEP, "profile": profile_shape()}[kind]
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"wf {kind}"}
    print_json(heading | shape.schema())


@click.command()
@click.argument("pipeline")
@click.option("--format", "form", type=click.Choice(["svg", "dot", "mermaid"]), default="svg", help="[svg]")
@pipeline_options
def graph(pipeline: str, form: str, **typed: Any) -> None:
    """Draw the steps, and which needs which, on standard output."""
    from workflow.report.graph import FORMATS, boxes_of

    loaded = load_pipeline(typed_invocation(pipeline, **typed))
    click.echo(FORMATS[form](loaded.name, boxes_of(loaded.frontend())))


COMMANDS = (check, prepare, graph, init, steps, schema)
