"""The reference pages name what the code has, and give its figures."""

import inspect
import re

import click
import pytest

import workflow
from harness import REPOSITORY
from schedulers.protocol import Waiting
from steps.live import LiveValues
from workflow.cli import FIRST_COMMANDS, OTHER_COMMANDS, wf
from workflow.engine.plan import Preview, StepPreview
from workflow.model import limits
from workflow.state.status import Report, StepReport, TaskFailure
from workflow.yaml.sheets import records
from workflow.yaml.syntax import keys

DOCS = REPOSITORY / "docs/reference"
LANGUAGE, COMMANDS = ((DOCS / name).read_text() for name in ("language.md", "commands.md"))


def section(page, title):
    """From a heading to the next of any level."""
    return re.search(rf"^#+ {re.escape(title)}\n((?:(?!#+ ).*\n)*)", page, re.M)[1]


def first_table(text):
    lines = re.search(r"(?:^\|.*\n)+", text, re.M)[0].splitlines()[2:]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def quoted(text):
    return set(re.findall(r"`([^`\n]+)`", text))


def options_in(text):
    return {word.split()[0] for word in quoted(text) if word.startswith("-")}


def test_the_limits_are_those_in_the_code():
    assert dict(first_table(section(LANGUAGE, "Limits"))) == {
        "A YAML file": f"{limits.YAML_BYTES / 2**20:g} MiB",
        "Nesting in YAML": f"{limits.YAML_DEPTH} levels",
        "YAML with its aliases expanded": f"{limits.YAML_NODES:,} values, {limits.YAML_EXPANDED_BYTES / 2**20:g} MiB",
        "Nesting of `when`, of `use`, and of names defined by other names": f"{limits.NESTING} levels",
        "A sheet": f"{records.MAX_BYTES / 10**6:g} MB, {records.MAX_ROWS:,} lines, "
        f"{records.MAX_COLUMNS:,} columns, {records.MAX_CELLS:,} cells",
        "A join or product of tables": f"{limits.JOINED_ROWS:,} rows",
        "A pipeline": f"{limits.TASKS:,} tasks; {limits.CALLS:,} calls, {limits.NESTING} deep",
        "All steps, with `use` and `defaults` put in": f"{limits.YAML_NODES:,} values, "
        f"{limits.YAML_EXPANDED_BYTES >> 20} MiB",
        "One value, with its names put in and its filters applied": f"{limits.VALUE_PIECES:,} pieces, "
        f"{limits.VALUE_DEPTH} levels, {limits.VALUE_BYTES >> 20} MiB. "
        "A piece is a text or a placeholder; `flag` doubles them",
        "The values of a step's tasks together": f"{limits.STEP_PIECES:,} pieces",
        "Text and input lists put together for all tasks": f"{limits.BUILT_BYTES >> 30} GiB, "
        f"beyond {limits.TASK_BYTES >> 10} KiB a task",
    }


@pytest.mark.parametrize(
    ("title", "shape"),
    [("The language", keys.PIPELINE), ("Params", keys._PARAM), ("Tables", keys._TABLE), ("Steps", keys.STEP)],
)
def test_the_keys_are_those_that_a_pipeline_may_have(title, shape):
    listed = {key for row in first_table(section(LANGUAGE, title)) for key in quoted(row[0])}
    assert listed <= set(shape.schema()["properties"]) <= quoted(section(LANGUAGE, title))


def test_every_command_has_a_section_and_a_place_in_the_help():
    assert sorted(wf.commands) == sorted(sum(OTHER_COMMANDS.values(), FIRST_COMMANDS))
    assert set(re.findall(r"^## wf (\w+)$", COMMANDS, re.M)) == set(wf.commands)


@pytest.mark.parametrize("name", wf.commands)
def test_the_options_are_those_that_a_command_takes(name):
    documented = options_in(section(COMMANDS, "wf run" if name == "plan" else f"wf {name}"))
    if name == "plan":
        documented = documented - {"-n", "--dry-run"} | options_in(section(COMMANDS, "wf plan"))
    commands = ""
    for options, _, listed in first_table(section(COMMANDS, "Shared options")):
        commands = commands if listed == "The same" else listed
        if name in quoted(commands):
            documented |= options_in(options)
    taken = {word for one in wf.commands[name].params if isinstance(one, click.Option) for word in one.opts}
    assert documented == taken - {"-h", "--help"}


def test_every_field_of_the_json_is_described():
    report = quoted(section(COMMANDS, "The report of run and status") + section(COMMANDS, "Counts"))
    for record in (Report, StepReport, TaskFailure, LiveValues, Waiting):
        assert set(record.__struct_fields__) <= report
    assert {*Preview.__struct_fields__, *StepPreview.__struct_fields__} <= quoted(
        section(COMMANDS, "The plan")
    )


@pytest.mark.parametrize("name", ["load", "plan", "run", "status", "results"])
def test_a_function_has_the_signature_that_is_shown(name):
    signature = inspect.signature(getattr(workflow, name))
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    assert f"{name}{inspect.Signature(bare)}" in quoted((DOCS / "python-api.md").read_text())
