"""A problem as the user reads it: its place, the line itself, and the remedy."""

import linecache

from workflow.model.errors import Position, Problem
from workflow.model.text import printable

_WIDTH = 160


def describe(problem: Problem) -> str:
    at = problem.position
    place = ":".join(str(part) for part in (at.file, at.line, at.column) if part) if at else ""
    lines = [f"{place or 'wf'}: {'warning: ' if problem.warning else ''}{problem.message}"]
    if at and at.line and "\n" not in problem.message:
        lines += _excerpt(at)
    if problem.hint:
        lines.append(f"      = {problem.hint}")
    return printable("\n".join(lines))


def _excerpt(at: Position) -> list[str]:
    linecache.checkcache(at.file)
    line = linecache.getline(at.file, at.line).rstrip().replace("\t", " ")
    if not line or "\0" in line:
        return []
    start = max(0, at.column - _WIDTH // 2) if len(line) > _WIDTH else 0
    shown = line[start : start + _WIDTH]
    lines = [f"{at.line:>5} | {shown}"]
    if at.column:
        indent = at.column - 1 - start
        lines.append(f"      | {' ' * indent}{'^' * max(1, min(at.length, len(shown) - indent))}")
    return lines
