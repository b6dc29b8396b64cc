"""Runs a Python wrapper: `python3 run.py CALL.json`, with wrapper.py beside that file. It suits any Python from 3.7."""

from __future__ import annotations

import json
import os
import runpy
import subprocess
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from snakemake_shell import shell

_WANTS = "wf: the wrapper wants "


class Items(list):  # type: ignore[type-arg]
    """Values that can be reached by position and by name. A name that starts with an underscore gives only a position."""

    def __init__(self, named: list[list[Any]], are_files: bool = False, key: str = "") -> None:
        """`key` is the step's key that they come from."""
        self._named, self._key = {}, key
        for name, value in named:
            if are_files and isinstance(value, list):
                self.extend(value)
                value = Items([["_", path] for path in value])
            else:
                self.append(value)
            if not name.startswith("_"):
                self._named[name] = value

    def __getattribute__(self, name: str) -> Any:
        # First, since `index`, `sort` and `count` are also a list's methods.
        named = super().__getattribute__("_named")
        return (
            named[name]
            if name in named and name not in ("get", "keys", "items")
            else super().__getattribute__(name)
        )

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(self._lack(f'"{name}"'))

    def _lack(self, what: str) -> str:
        has = ", ".join(self._named) or f"{len(self)} with no name"
        return f"{_WANTS}{what} under `{self._key}`, which has {has}" if self._key else what

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int) and key >= len(self):
            raise IndexError(self._lack(f"an item number {key + 1}"))
        if isinstance(key, str) and key not in self._named:
            raise KeyError(self._lack(f'"{key}"'))
        return self._named[key] if isinstance(key, str) else super().__getitem__(key)

    def __str__(self) -> str:
        return " ".join(map(str, self))

    def get(self, name: str, default: Any = None) -> Any:
        return self._named.get(name, default)

    def keys(self) -> Any:
        return self._named.keys()

    def items(self) -> Iterator[tuple[str, Any]]:
        return iter(self._named.items())


class Snakemake:
    """The object `snakemake` that a wrapper reads."""

    def __init__(self, call: dict[str, Any]) -> None:
        self.input, self.output = Items(call["input"], True, "in"), Items(call["output"], True, "out")
        self.params, self.wildcards = Items(call["params"], key="with"), Items(call["wildcards"], key="each")
        self.log = Items(call["log"], True)
        self.resources = Items([*call["resources"], ["tmpdir", os.environ["TMPDIR"]]])
        self.threads, self.rule, self.scriptdir = call["threads"], call["rule"], call["scriptdir"]
        self.config: dict[str, Any] = {}

    def log_fmt_shell(self, stdout: bool = True, stderr: bool = True, append: bool = False) -> str:
        """Return the redirection that sends these streams to the log."""
        arrow = ">>" if append else ">"
        if stdout:
            return f" {arrow} {self.log}" + (" 2>&1" if stderr else "")
        return f" 2{arrow} {self.log}" if stderr else ""


def _make_folders(paths: str | list[str]) -> None:
    for path in [paths] if isinstance(paths, str) else paths:
        os.makedirs(path, exist_ok=True)


def _install_modules() -> None:
    """Provide the parts of Snakemake that wrappers import."""
    import logging

    parts = {
        "snakemake.shell": {"shell": shell},
        "snakemake.utils": {"makedirs": _make_folders},
        "snakemake.logging": {"logger": logging.getLogger("wrapper")},
        "snakemake.exceptions": {"WorkflowError": type("WorkflowError", (Exception,), {})},
    }
    top = sys.modules["snakemake"] = ModuleType("snakemake")
    for name, members in parts.items():
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(members)
        setattr(top, name.partition(".")[2], module)
    vars(top).update(shell=shell, __path__=[])


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        call = json.load(file)
    _install_modules()
    sys.path[0] = call["scriptdir"]
    try:
        runpy.run_path(
            f"{os.path.dirname(sys.argv[1])}/wrapper.py", {"snakemake": Snakemake(call)}, "__main__"
        )
    except (AttributeError, LookupError) as error:
        if not (error.args and str(error.args[0]).startswith(_WANTS)):
            raise
        sys.exit(error.args[0])
    except subprocess.CalledProcessError as error:
        print(f"this command failed: {error.cmd}", file=sys.stderr)
        sys.exit(error.returncode if error.returncode > 0 else 128 - error.returncode)


if __name__ == "__main__":
    main()
