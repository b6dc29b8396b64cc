"""Turning a bash script's placeholders into variable references, so that a value is data and never code.

Values reach bash only through `assignment`. The scanner sees no value: it picks the spelling of each
reference that suits the quoting around it, and finds the places where bash would evaluate one.
Start at `compile_script`. The scanner is built up in `source.py`, `words.py` and `commands.py`. It also puts in
the calls of `guards.py`.
"""

from collections.abc import Sequence

from msgspec import Struct

from workflow.yaml.bash.commands import CommandScanner
from workflow.yaml.bash.guards import may_need_guards, with_guards
from workflow.yaml.bash.source import HOLE, Findings, ScriptError, Slot, too_deep

__all__ = ["CompiledScript", "ScriptError", "Slot", "assignment", "compile_script"]


class CompiledScript(Struct, frozen=True):
    """A script with a variable reference for each placeholder, and a `Slot` on where each one stands."""

    body: str
    slots: list[Slot]


def compile_script(texts: Sequence[str]) -> CompiledScript:
    """Join the literal pieces of a script, with a reference to the array `_wf{i}` after piece i."""
    if len(texts) < 2 and not may_need_guards("".join(texts)):
        return CompiledScript("".join(texts), [])
    for index, text in enumerate(texts):
        if HOLE in text:
            raise ScriptError(min(index, len(texts) - 2), "the script holds a NUL character", "remove it")
    findings = Findings([Slot() for _ in texts[1:]])
    scanner = CommandScanner(HOLE.join(texts), findings)
    try:
        scanner.commands()
    except RecursionError:
        raise too_deep() from None
    findings.settle_assignments()
    return CompiledScript(with_guards(scanner.rewritten()), findings.slots)


def assignment(index: int, words: Sequence[str]) -> str:
    """Return the line that gives placeholder `index` its words: none if it is absent, one for a scalar."""
    if not words:
        return f"_wf{index}=()"
    quoted = "' '".join([word.replace("'", "'\\''") for word in words])
    return f"_wf{index}=('{quoted}')"
