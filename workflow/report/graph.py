"""Drawing the graph of steps as DOT, Mermaid or SVG, and laying it out for SVG."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from unicodedata import east_asian_width

import networkx

from workflow.model.errors import plural, printable
from workflow.model.frontend import Frontend
from workflow.model.graph import in_order
from workflow.report.templates import render

Point = tuple[float, float]
# A step in its own layer or, in a later one, its lines passing through. They pass as one bundle.
_Stop = tuple[str, int]

_BETWEEN_LAYERS, _BETWEEN_BOXES, _SWEEPS = 44, 16, 8
# A graph that would be wider than this runs from top to bottom.
_WIDEST = 1400
_LONGEST_NOTE = 36


@dataclass
class Box:
    """A step, as it is drawn."""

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
        notes = [
            note if len(note) <= _LONGEST_NOTE else f"{note[: _LONGEST_NOTE - 1]}…" for note in step.notes
        ]
        boxes.append(Box(step.name, step.needs, [*each, count, *notes], step.description.strip()))
    return boxes


def as_svg(title: str, boxes: Sequence[Box]) -> str:
    widths = [_width(box.name, 8.6) for box in boxes] + [_width(n, 6.1) for box in boxes for n in box.notes]
    lines = max((len(box.notes) for box in boxes), default=0)
    size = round(max([72, *widths])) + 24, 34 + 15 * lines + 10 * any(box.states for box in boxes)
    placement = place({box.name: box.needs for box in boxes}, size)
    return render("graph.svg", title=title, boxes=boxes, size=size, placement=placement)


def _width(text: str, per_letter: float) -> float:
    """Return a generous guess at a text's width, since the viewer chooses the font."""
    return per_letter * sum(map(_relative_width, text))


def _relative_width(letter: str) -> float:
    if east_asian_width(letter) in "WF":
        return 1.8
    if letter in "mwMW":
        return 1.5
    return 1.25 if letter.isupper() else 1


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
        plain = (box.name, *box.notes)
        texts = [re.sub(r"[^\w ,-]", lambda found: f"#{ord(found[0])};", text) for text in plain]
        lines.append(f'{ids[box.name]}["{"<br>".join(texts)}"]')
    lines += [f"{ids[source]} --> {ids[box.name]}" for box in boxes for source in box.needs]
    return "\n  ".join(["flowchart LR", *lines])


FORMATS = {"svg": as_svg, "dot": as_dot, "mermaid": as_mermaid}


@dataclass
class Placement:
    """The size of a laid-out graph, and where its boxes and lines go."""

    width: float
    height: float
    # The top left of each box, and the SVG path of each edge.
    corners: dict[str, Point]
    paths: dict[tuple[str, str], str]


def place(needs: Mapping[str, Collection[str]], box: Point, margin: float = 8) -> Placement:
    """Lay a graph out in layers, with few crossings. `box` is the width and height of every box."""
    depth = _depths(needs)
    routes = {
        (source, name): [*((source, at) for at in range(depth[source], depth[name])), (name, depth[name])]
        for name, sources in needs.items()
        for source in sources
    }
    graph: networkx.DiGraph[_Stop] = networkx.DiGraph()
    graph.add_nodes_from((name, depth[name]) for name in needs)
    for route in routes.values():
        networkx.add_path(graph, route)
    layers = [[stop for stop in graph if stop[1] == at] for at in range(max(depth.values(), default=0) + 1)]

    is_flat = len(layers) * (box[0] + _BETWEEN_LAYERS) <= _WIDEST
    length, breadth = box if is_flat else box[::-1]
    pitch = length + _BETWEEN_LAYERS
    sizes = {stop: breadth if stop[1] == depth[stop[0]] else 0 for stop in graph}
    across = _spread(graph, _untangled(graph, layers), sizes)
    low = min((across[stop] - sizes[stop] / 2 for stop in graph), default=0)
    high = max((across[stop] + sizes[stop] / 2 for stop in graph), default=0)

    def point(along: float, aside: float) -> Point:
        x, y = round(along + margin, 1), round(aside - low + margin, 1)
        return (x, y) if is_flat else (y, x)

    def path(route: list[_Stop]) -> str:
        words = ["M{},{}".format(*point(route[0][1] * pitch + length, across[route[0]]))]
        for one, other in pairwise(route):
            end = other[1] * pitch
            middle = end - _BETWEEN_LAYERS / 2
            words.append("C{},{}".format(*point(middle, across[one])))
            words.append("{},{}".format(*point(middle - 4, across[other])))
            # The last stretch is straight, so that the arrowhead is square to its box.
            words.append("{},{}".format(*point(end - 7, across[other])))
            words.append("L{},{}".format(*point(end + (0 if sizes[other] else length), across[other])))
        return " ".join(words)

    return Placement(
        *point(len(layers) * pitch - _BETWEEN_LAYERS + margin, high + margin),
        {name: point(depth[name] * pitch, across[name, depth[name]] - breadth / 2) for name in needs},
        {edge: path(route) for edge, route in routes.items()},
    )


def _depths(needs: Mapping[str, Collection[str]]) -> dict[str, int]:
    graph: networkx.DiGraph[str] = networkx.DiGraph()
    graph.add_nodes_from(needs)
    graph.add_edges_from((source, name) for name in needs for source in needs[name])
    depth = {name: at for at, names in enumerate(networkx.topological_generations(graph)) for name in names}
    for name in reversed(list(depth)):
        if graph.out_degree(name) > graph.in_degree(name):
            depth[name] = min(depth[user] for user in graph[name]) - 1
    return depth


def _untangled(graph: "networkx.DiGraph[_Stop]", layers: list[list[_Stop]]) -> list[list[_Stop]]:
    """Return the layers with fewer crossings: sort each by where its neighbours are, back and forth; keep the best."""
    rank = {stop: at for layer in layers for at, stop in enumerate(layer)}

    def crossings() -> int:
        gaps = [[(rank[a], rank[b]) for a in layer for b in graph[a]] for layer in layers]
        return sum(a < c and b > d for gap in gaps for a, b in gap for c, d in gap)

    best = crossings(), layers
    for sweep in range(_SWEEPS):
        neighbours, layers = graph.succ if sweep % 2 else graph.pred, list(layers)
        for at in sorted(range(len(layers)), reverse=bool(sweep % 2)):
            pull = {stop: fmean([rank[n] for n in neighbours[stop]] or [rank[stop]]) for stop in layers[at]}
            layers[at] = sorted(layers[at], key=pull.__getitem__)
            rank.update((stop, place) for place, stop in enumerate(layers[at]))
        if (found := crossings()) < best[0]:
            best = found, layers
    return best[1]


def _spread(
    graph: "networkx.DiGraph[_Stop]", layers: list[list[_Stop]], sizes: Mapping[_Stop, float]
) -> dict[_Stop, float]:
    """Return each stop's place across its layer: as near its neighbours as the others in the layer allow."""
    across = dict.fromkeys(graph, 0.0)
    for layer in (layers + layers[::-1]) * _SWEEPS:
        offsets = [0.0]
        for one, other in pairwise(layer):
            offsets.append(offsets[-1] + (sizes[one] + sizes[other]) / 2 + _BETWEEN_BOXES)
        # Stops that would overlap move as a block, to the mean of the places that each would take alone.
        blocks: list[list[float]] = []
        for stop, offset in zip(layer, offsets, strict=False):
            near = [across[other] for other in networkx.all_neighbors(graph, stop)]
            blocks.append([fmean(near or [across[stop]]) - offset])
            while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
                blocks[-2:] = [blocks[-2] + blocks[-1]]
        starts = [fmean(block) for block in blocks for _ in block]
        across.update((stop, starts[at] + offsets[at]) for at, stop in enumerate(layer))
    return across
