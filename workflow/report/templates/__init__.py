"""The templates of the graph and the report. Whatever is put into one is escaped."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from workflow.model.errors import abbreviate, plural, printable
from workflow.model.units import show_memory, show_seconds


def _finished(value: object) -> object:
    # XML has no way to write a control character.
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("workflow.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finished,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        memory=show_memory, seconds=show_seconds, plural=plural, abbreviate=abbreviate, number="{:,}".format
    )
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
