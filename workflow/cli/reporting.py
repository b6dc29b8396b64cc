"""The commands that make something to show to others."""

import os
from importlib.util import find_spec
from typing import Any

import click

from workflow.cli.options import load_last_run, load_pipeline, pipeline_options, results_option
from workflow.model.errors import user_error


@click.command()
@click.argument("pipeline")
@click.option("--format", "form", type=click.Choice(["svg", "dot", "mermaid"]), default="svg", help="[svg]")
@pipeline_options
def graph(pipeline: str, form: str, **typed: Any) -> None:
    """Draw the steps, and which needs which, on standard output."""
    from workflow.report.graph.drawing import FORMATS, boxes_of

    loaded = load_pipeline(pipeline, **typed)
    click.echo(FORMATS[form](loaded.name, boxes_of(loaded.frontend())))


@click.command()
@results_option
@click.option("--html", metavar="FILE", help="Write one page.  [report.html, unless --crate is given]")
@click.option("--crate", metavar="DIR", help="Copy the results into a Workflow Run RO-Crate.")
def report(results: str, html: str | None, crate: str | None) -> None:
    """Write up the results: what ran, on what, and at what cost."""
    from workflow.report.provenance import Provenance
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout
    from workflow.state.status import read_status

    if crate and not find_spec("rocrate"):
        raise user_error("--crate needs the rocrate package", hint="in wf's folder: pip install '.[crate]'")
    layout = Layout(results)
    status = read_status(layout, say)
    if html or not crate:
        from workflow.report.html.page import check_destination, write_report

        check_destination(html := html or "report.html")
        write_report(Provenance(layout, lambda: load_last_run(layout)), status, html, say)
        say(f"wrote {html}")
    if crate:
        from workflow.report.crate import write_crate

        write_crate(Provenance(layout, lambda: load_last_run(layout)), status, os.path.abspath(crate), say)
        say(f"wrote {crate}")


COMMANDS = (graph, report)
