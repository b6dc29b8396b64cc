"""What may stand at each place in a script."""

import posixpath
import re
from collections.abc import Sequence

from workflow.model.errors import PipelineError, user_error
from workflow.model.task import Flagged, RuntimeValue, Task, Value, ValueList, is_absent, leaves
from workflow.yaml.bash import Slot
from workflow.yaml.syntax.placeholders import Placeholder, Template

_NUMBERS = ("cpus", "memory_mb", "attempt", "ranks")
_INTEGER = re.compile(r"([+-]?)0*([0-9]{1,18})")


def list_in_text(placeholder: Placeholder) -> PipelineError:
    hint = "a list stands bare and alone, one word an item; for one word, add | join(' ')"
    return user_error(
        f"{placeholder.label} is a list, and here it is inside quotes or text", placeholder.position, hint
    )


def decimal(text: str) -> str | None:
    """Without leading zeros, with which bash would read it as octal."""
    match = _INTEGER.fullmatch(text)
    return match[1] + match[2] if match else None


def check_slot(value: Value, slot: Slot, placeholder: Placeholder, task: Task) -> None:
    if slot.comment or is_absent(value):
        return
    if isinstance(value, dict):
        raise user_error(
            f"{placeholder.label} is a map, which only a Python step can take", placeholder.position
        )
    if isinstance(value, ValueList | Flagged) and not slot.alone:
        raise list_in_text(placeholder)
    for leaf in leaves([value]) if slot.arithmetic else ():
        if not (
            decimal(leaf)
            if isinstance(leaf, str)
            else isinstance(leaf, RuntimeValue) and leaf.name in _NUMBERS
        ):
            shown = f'"{leaf}"' if isinstance(leaf, str) else "not a number"
            message = f"for {task}, {placeholder.label} is {shown}, but bash does arithmetic on it here"
            raise user_error(
                message, placeholder.position, "only a whole number is safe there; for fractions use awk"
            )


def output_path(template: Template, values: Sequence[Value]) -> str:
    path = template.texts[0]
    for placeholder, value, text in zip(template.placeholders, values, template.texts[1:], strict=True):
        if not isinstance(value, str | None):
            message = f"an output's path takes one piece of text, which {placeholder.label} is not"
            raise user_error(message, placeholder.position, "use a column such as ${{ sample }}, or a param")
        path += ("%2E" * len(value) if value in (".", "..") else (value or "").replace("/", "%2F")) + text
    normal = posixpath.normpath(path)
    if not path or normal.startswith(("/", "../")) or normal == ".." or path.startswith("~/"):
        message = f'the output "{path}" is not inside the task\'s folder'
        raise user_error(message, template.position, "give a name such as out.txt; wf chooses the folder")
    return f"{normal}/" if path.endswith("/") or normal == "." else normal


def as_word(path: str) -> str:
    """As a script gets it: never mistaken for an option, and ready to have `/name` added."""
    return f"./{path}".removesuffix("/") if path.startswith("-") else path.removesuffix("/")
