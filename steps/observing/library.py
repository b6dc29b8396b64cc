"""Where the native parts are. hatch_build.py makes them, on Linux for x86-64 and AArch64 only."""

import os


def _built(name: str) -> str | None:
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), name)
    return path if os.path.isfile(path) else None


# For LD_PRELOAD. native/log.h describes WF_SEEN and the records.
LIBRARY: str | None = _built("observer.so")
# The library runs static and Go programs through this, and looks for it beside itself.
TRACER: str | None = _built("tracer")
