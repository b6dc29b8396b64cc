"""Runs a step's function in a Python that does not have wf: `python3 guest.py CALL.json`.

That Python may be too old for the rest of wf, and must still be able to read this file and say so.
"""

import os
import sys


def main() -> int:
    if sys.hexversion < 0x030B0000:
        sys.exit(
            "wf: a Python step needs Python 3.11 or later, and its software has " + sys.version.split()[0]
        )
    here = os.path.dirname(os.path.realpath(__file__))
    # A folder that holds `steps` alone: wf's own site-packages would hide the software's libraries.
    only_steps = os.path.join(os.path.dirname(sys.argv[1]), "wf-python")
    if not os.path.isdir(only_steps):
        os.mkdir(only_steps)
        os.symlink(os.path.dirname(here), os.path.join(only_steps, "steps"))
    sys.path[:] = [only_steps] + [entry for entry in sys.path if entry != here]

    import json
    from types import SimpleNamespace
    from typing import Any, cast

    from steps.python import call, importing

    with open(sys.argv[1], "rb") as file:
        fields = json.load(file)
    for name in ("command", "resources"):
        fields[name] = SimpleNamespace(**fields[name])
    # It stands for an Attempt, whose class needs msgspec.
    attempt = cast(Any, SimpleNamespace(**fields))
    importing.unbuffer_output()
    return call.run(attempt)


if __name__ == "__main__":
    sys.exit(main())
