"""The graph of steps: its order, its cycles and its longest paths."""

from collections.abc import Mapping

import networkx

from workflow.problems import Position, mistake

# For each step, the steps that it needs, with the place that says so.
Edges = Mapping[str, Mapping[str, Position]]


class StepGraph:
    def __init__(self, edges: Edges) -> None:
        self.edges = edges
        self._graph: networkx.DiGraph[str] = networkx.DiGraph()
        self._graph.add_nodes_from(edges)
        self._graph.add_edges_from((needed, name) for name, needs in edges.items() for needed in needs)
        declared = {name: place for place, name in enumerate(edges)}
        try:
            self.order = list(networkx.lexicographical_topological_sort(self._graph, declared.__getitem__))
        except networkx.NetworkXUnfeasible:
            cycle = [edge[0] for edge in networkx.find_cycle(self._graph.reverse())]
            needs = ", which needs ".join(f'"{name}"' for name in [*cycle[1:], cycle[0]])
            message = f'these steps form a cycle: "{cycle[0]}" needs {needs}'
            hint = "a step needs another if it names it, or uses a column of a table that it writes"
            raise mistake(message, edges[cycle[0]][cycle[1 % len(cycle)]], hint) from None

    def remaining_seconds(self, seconds: Mapping[str, float]) -> dict[str, float]:
        """For each step, the longest path from its start to the end of the run."""
        remaining: dict[str, float] = {}
        for name in reversed(self.order):
            remaining[name] = seconds[name] + max(map(remaining.__getitem__, self._graph[name]), default=0.0)
        return remaining
