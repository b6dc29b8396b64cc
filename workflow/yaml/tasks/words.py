"""Checks on values that become words of a script or paths of outputs, since they may hold any text."""

import glob
import posixpath
import re
from collections.abc import Sequence

from workflow.model.errors import PipelineError, user_error
from workflow.model.task import Awaited, Flagged, RuntimeValue, Task, Value, ValueList, is_absent, leaves
from workflow.yaml.bash import Slot
from workflow.yaml.syntax.placeholders import Placeholder, Template

_NUMBERS = ("cpus", "memory_mb", "attempt", "ranks")
_INTEGER = re.compile(r"([+-]?)0*([0-9]{1,18})")


def list_in_text(placeholder: Placeholder) -> PipelineError:
    """Return the error for a list in a place that takes one word."""
    hint = "a list stands bare and alone, one word an item; for one word, add | join(' ')"
    message = f"{placeholder.label} is a list, and here it is inside quotes or text"
    return user_error(message, placeholder.position, hint)


def decimal(text: str) -> str | None:
    """Return an integer without leading zeros, which bash would read as octal, or None for other text."""
    match = _INTEGER.fullmatch(text)
    return match[1] + match[2] if match else None


def check_slot(value: Value, slot: Slot, placeholder: Placeholder, task: Task) -> None:
    """Raise an error if a value cannot safely stand at this place in a script."""
    if slot.comment or is_absent(value):
        return
    if isinstance(value, dict):
        message = f"{placeholder.label} is a map, which only a Python step can take"
        raise user_error(message, placeholder.position)
    if isinstance(value, ValueList | Flagged) and not slot.alone:
        raise list_in_text(placeholder)
    for leaf in leaves([value]) if slot.arithmetic else ():
        # What is awaited is checked once it is known.
        is_number = isinstance(leaf, Awaited) or (isinstance(leaf, RuntimeValue) and leaf.name in _NUMBERS)
        if not (is_number or (isinstance(leaf, str) and decimal(leaf))):
            shown = f'"{leaf}"' if isinstance(leaf, str) else "not a number"
            message = f"for {task}, {placeholder.label} is {shown}, but bash does arithmetic on it here"
            hint = "only a whole number is safe there; for fractions use awk"
            raise user_error(message, placeholder.position, hint)


def output_path(template: Template, values: Sequence[Value], is_glob: bool = False) -> str:
    """Return an output's path with its placeholders filled in. It must stay inside the task's folder."""
    path = filled_path(
        template, [glob.escape(one) if is_glob and isinstance(one, str) else one for one in values]
    )
    if (normal := inner_path(path)) is None:
        message = f'the output "{path}" is not inside the task\'s folder'
        raise user_error(message, template.position, "give a name such as out.txt; wf chooses the folder")
    return normal


def filled_path(template: Template, values: Sequence[Value]) -> str:
    """Return a path with its placeholders filled in, none of which can lead to another folder."""
    path = template.texts[0]
    for placeholder, value, text in zip(template.placeholders, values, template.texts[1:], strict=True):
        if not isinstance(value, str | None):
            message = f"a path takes one piece of text, which {placeholder.label} is not"
            raise user_error(message, placeholder.position, "use a column such as ${{ sample }}, or a param")
        path += ("%2E" * len(value) if value in (".", "..") else (value or "").replace("/", "%2F")) + text
    return path


def inner_path(path: str) -> str | None:
    """Return a relative path in its shortest form, or None if it leaves the folder that it starts from."""
    normal = posixpath.normpath(path)
    if not path or normal.startswith(("/", "../")) or normal == ".." or path.startswith("~/"):
        return None
    return f"{normal}/" if path.endswith("/") or normal == "." else normal


def as_word(path: str) -> str:
    """Return a path as a script gets it: never taken for an option, and ready to have `/name` added."""
    return f"./{path}".removesuffix("/") if path.startswith("-") else path.removesuffix("/")
