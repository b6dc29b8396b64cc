"""Picks the [Section] that holds the table in an Illumina sample sheet or an Eoulsan design."""

import re
from collections.abc import Sequence

from msgspec import Struct

from workflow.model.errors import PipelineError, Position, abbreviate, suggest, user_error

MARKER = re.compile(r'[\s,;"]*\[([^\[\],;\t]+)\][\s,;"]*')
# In order of preference. Illumina's [Cloud_Data] and the like only annotate the samples of these.
TABLES = ("data", "bclconvert_data", "columns")


class Section(Struct, frozen=True):
    """Lines `start` to `end` of a file, as a slice. A file without sections is one with no name."""

    name: str
    start: int
    end: int


def section_key(name: str) -> str:
    """Return a section's name in a form that ignores brackets and letter case."""
    return name.strip().removeprefix("[").removesuffix("]").strip().casefold()


def choose_section(lines: Sequence[str], shown: str, wanted: str | None) -> Section:
    """Return the `wanted` section, or else the one that evidently holds the table, or else the whole file."""
    sections = find_sections(lines, wanted)
    if not sections and wanted is None:
        return Section("", 0, len(lines))
    if wanted is None:
        chosen = _evident(sections)
    else:
        chosen = [section for section in sections if section_key(section.name) == section_key(wanted)]
    if not chosen:
        raise no_such_section(shown, wanted, "section", [f"[{section.name}]" for section in sections])
    if len(chosen) > 1:
        message = f"[{chosen[0].name}] is there twice, on lines {chosen[0].start} and {chosen[1].start}"
        raise user_error(message, Position(shown, chosen[1].start), "put their rows in one section")
    return chosen[0]


def find_sections(lines: Sequence[str], wanted: str | None) -> list[Section]:
    """Return the file's sections, or none if its lines in brackets are cells of a plain table."""
    marks = [
        (number, found[1].strip())
        for number, line in enumerate(lines)
        if "[" in line and (found := MARKER.fullmatch(line))
    ]
    if not marks:
        return []
    # Under a header, [a.fq] is a cell. Only a title may come before the first section.
    opens_file = not any(line.strip(' \t,;"')[:1] not in ("", "#") for line in lines[: marks[0][0]])
    if not opens_file and section_key(marks[0][1]) not in ("header", section_key(wanted or "header")):
        return []
    ends = [number for number, _ in marks[1:]] + [len(lines)]
    return [Section(name, number + 1, end) for (number, name), end in zip(marks, ends, strict=True)]


def _evident(sections: list[Section]) -> list[Section]:
    for table in TABLES:
        if named := [section for section in sections if section_key(section.name) == table]:
            return named
    tables = [section for section in sections if section_key(section.name).endswith("_data")]
    tables = tables or [section for section in sections if section_key(section.name) != "header"]
    if len(tables) == 1 and section_key(tables[0].name) not in ("reads", "settings", "experiments"):
        return tables
    return []


def no_such_section(shown: str, wanted: str | None, noun: str, names: Sequence[str]) -> PipelineError:
    if wanted is None:
        message = f"cannot tell which {noun} holds the table: {abbreviate(names, 30)}"
        return user_error(message, Position(shown), "name it with `section:` in the pipeline's table")
    message = f'there is no {noun} "{wanted}"; the file has {abbreviate(names, 30) or "none"}'
    hint = suggest(wanted, names) or "remove `section:` from the pipeline's table"
    return user_error(message, Position(shown), hint)
