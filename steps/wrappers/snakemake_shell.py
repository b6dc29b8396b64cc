"""The function `shell` that Python wrappers call."""

from __future__ import annotations

import shlex
import string
import subprocess
import sys
from collections.abc import Iterator
from typing import Any


class _Formatter(string.Formatter):
    """Puts spaces between a list's items, and with the spec `q` quotes each."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, (list, tuple, set, frozenset)):
            return " ".join(self.format_field(item, format_spec) for item in value)
        if not format_spec.endswith("q"):
            return format(value, format_spec)
        text = format(value, format_spec[:-1])
        return text and shlex.quote(text)


def shell(command: str, *values: Any, iterable: bool = False, read: bool = False, **named: Any) -> Any:
    """Fill a command in from the caller's variables, and run it under strict bash. `read` and `iterable` get its output."""
    caller = sys._getframe(1)
    text = _Formatter().vformat(command, values, {**caller.f_globals, **caller.f_locals, **named})
    sys.stdout.flush()
    process = subprocess.Popen(
        ["bash", "-c", f"set -euo pipefail; {text}"],
        stdout=subprocess.PIPE if iterable or read else None,
        text=True,
    )
    if iterable:
        return _lines_of(process, text)
    output = process.communicate()[0]
    _check(process, text)
    return output


def _lines_of(process: subprocess.Popen[str], command: str) -> Iterator[str]:
    yield from (line.rstrip("\n") for line in process.stdout or ())
    _check(process, command)


def _check(process: subprocess.Popen[str], command: str) -> None:
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, command)
