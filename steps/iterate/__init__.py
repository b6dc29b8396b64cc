"""Steps that map, reduce and update until they are done. Start at `main.py`, and then `loop.py`."""

from typing import Any, NamedTuple

# The methods of a step's class, and what each is passed, beside `self`.
METHODS = {
    "load": ("partition",),
    "initialize": (),
    "map": ("data", "state"),
    "reduce": ("left", "right"),
    "update": ("state", "total"),
    "finish": ("result",),
    "close": (),
}
OPTIONAL = ("close",)


class Done(NamedTuple):
    """What `update` returns in place of a next state. `finish` is given the result."""

    result: Any = None


def header_of(method: str) -> str:
    """Return the `def` line that one of METHODS should have, for a hint."""
    return f"def {method}({', '.join(('self', *METHODS[method]))})"
