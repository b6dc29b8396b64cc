"""The graph of steps: its order, its cycles and its longest paths."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from workflow.model.errors import Position, mistake

if TYPE_CHECKING:
    import networkx

# For each step, the steps that it needs, with the place that says so.
Edges = Mapping[str, Mapping[str, Position]]


class StepGraph:
    """Importing networkx takes longer than a small run, so steps that are written in order do without it."""

    def __init__(self, edges: Edges) -> None:
        self.edges = edges
        self._places = places = {name: place for place, name in enumerate(edges)}
        is_in_order = all(places[needed] < places[name] for name, needs in edges.items() for needed in needs)
        self.order = list(edges) if is_in_order else self._sorted()

    @cached_property
    def digraph(self) -> "networkx.DiGraph[str]":
        import networkx

        graph: networkx.DiGraph[str] = networkx.DiGraph()
        graph.add_nodes_from(self.edges)
        graph.add_edges_from((needed, name) for name, needs in self.edges.items() for needed in needs)
        return graph

    def _sorted(self) -> list[str]:
        import networkx

        try:
            return list(networkx.lexicographical_topological_sort(self.digraph, self._places.__getitem__))
        except networkx.NetworkXUnfeasible:
            cycle = [edge[0] for edge in networkx.find_cycle(self.digraph.reverse())]
            needs = ", which needs ".join(f'"{name}"' for name in [*cycle[1:], cycle[0]])
            message = f'these steps form a cycle: "{cycle[0]}" needs {needs}'
            hint = "a step needs another if it names it, or uses a column of a table that it writes"
            raise mistake(message, self.edges[cycle[0]][cycle[1 % len(cycle)]], hint) from None

    def remaining_seconds(self, seconds: Mapping[str, float]) -> dict[str, float]:
        """For each step, the longest path from its start to the end of the run."""
        remaining = dict.fromkeys(self.order, 0.0)
        for name in reversed(self.order):
            remaining[name] += seconds[name]
            for needed in self.edges[name]:
                remaining[needed] = max(remaining[needed], remaining[name])
        return remaining
