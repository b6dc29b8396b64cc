"""The graph of steps: its order, its cycles and its longest paths."""

from collections.abc import Mapping

from workflow.model.errors import user_error
from workflow.model.task import Step


def in_order(steps: Mapping[str, Step]) -> list[Step]:
    """Return the steps, each after those that it needs, and otherwise as written. Raises if they form a cycle."""
    places = {name: place for place, name in enumerate(steps)}
    if all(places[needed] < places[name] for name, step in steps.items() for needed in step.needs):
        return list(steps.values())
    # Importing this takes longer than a small run, so steps that are written in order do without it.
    import networkx

    graph: networkx.DiGraph[str] = networkx.DiGraph()
    graph.add_nodes_from(steps)
    graph.add_edges_from((needed, name) for name, step in steps.items() for needed in step.needs)
    try:
        return [steps[name] for name in networkx.lexicographical_topological_sort(graph, places.__getitem__)]
    except networkx.NetworkXUnfeasible:
        cycle = [edge[0] for edge in networkx.find_cycle(graph.reverse())]
        needs = ", which needs ".join(f'"{name}"' for name in [*cycle[1:], cycle[0]])
        message = f'these steps form a cycle: "{cycle[0]}" needs {needs}'
        hint = "a step needs another if it names it, or uses a column of a table that it writes"
        raise user_error(message, steps[cycle[0]].needs[cycle[1 % len(cycle)]], hint) from None


def remaining_seconds(steps: Mapping[str, Step], seconds: Mapping[str, float]) -> dict[str, float]:
    """Return, for each step, the longest path from its start to the end of the run, given each step's duration."""
    remaining = dict.fromkeys(steps, 0.0)
    for step in reversed(in_order(steps)):
        remaining[step.name] += seconds[step.name]
        for needed in step.needs:
            remaining[needed] = max(remaining[needed], remaining[step.name])
    return remaining
