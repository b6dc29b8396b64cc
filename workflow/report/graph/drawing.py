"""The graph of steps, as SVG, DOT or Mermaid."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from unicodedata import east_asian_width

from workflow.model.errors import plural, printable
from workflow.model.frontend import Frontend
from workflow.model.graph import in_order
from workflow.report.graph.layout import place
from workflow.report.templates import render


@dataclass
class Box:
    name: str
    needs: Collection[str]
    # The lines under its name.
    notes: list[str]
    description: str = ""
    # In a report: how many of its tasks are in each state.
    states: dict[str, int] = field(default_factory=dict)


def boxes_of(frontend: Frontend) -> list[Box]:
    boxes = []
    for step in in_order(frontend.steps):
        count = "tasks known at run time" if step.awaits else plural(len(step.tasks), "task")
        each = [f"each {', '.join(step.each)}"] if step.each else []
        boxes.append(Box(step.name, step.needs, [*each, count], step.description.strip()))
    return boxes


def as_svg(title: str, boxes: Sequence[Box]) -> str:
    widths = [_width(box.name, 8.6) for box in boxes] + [_width(n, 6.1) for box in boxes for n in box.notes]
    lines = max((len(box.notes) for box in boxes), default=0)
    size = round(max([72, *widths])) + 24, 34 + 15 * lines + 10 * any(box.states for box in boxes)
    placement = place({box.name: box.needs for box in boxes}, size)
    return render("graph.svg", title=title, boxes=boxes, size=size, placement=placement)


def _width(text: str, per_letter: float) -> float:
    """A generous guess: the viewer chooses the font."""
    return per_letter * sum(
        1.8
        if east_asian_width(letter) in "WF"
        else 1.5
        if letter in "mwMW"
        else 1.25
        if letter.isupper()
        else 1
        for letter in text
    )


def as_dot(title: str, boxes: Sequence[Box]) -> str:
    def quoted(*lines: str) -> str:
        return '"' + r"\n".join(re.sub(r'["\\]', r"\\\g<0>", printable(line)) for line in lines) + '"'

    lines = ["rankdir=LR", 'node [shape=box, style=rounded, fontname="Helvetica"]']
    for box in boxes:
        tooltip = f", tooltip={quoted(*box.description.splitlines())}" if box.description else ""
        lines.append(f"{quoted(box.name)} [label={quoted(box.name, *box.notes)}{tooltip}]")
    lines += [f"{quoted(source)} -> {quoted(box.name)}" for box in boxes for source in box.needs]
    return f"digraph {quoted(title)} {{\n" + "".join(f"  {line};\n" for line in lines) + "}"


def as_mermaid(title: str, boxes: Sequence[Box]) -> str:
    # Numbered, because a step may be called `end` or `graph`.
    ids = {box.name: f"s{number}" for number, box in enumerate(boxes, 1)}
    lines = []
    for box in boxes:
        texts = [
            re.sub(r"[^\w ,-]", lambda found: f"#{ord(found[0])};", text) for text in (box.name, *box.notes)
        ]
        lines.append(f'{ids[box.name]}["{"<br>".join(texts)}"]')
    lines += [f"{ids[source]} --> {ids[box.name]}" for box in boxes for source in box.needs]
    return "\n  ".join(["flowchart LR", *lines])


FORMATS = {"svg": as_svg, "dot": as_dot, "mermaid": as_mermaid}
