"""What may stand at each place in a script."""

import re

from workflow.model.errors import PipelineError, user_error
from workflow.model.task import Flagged, RuntimeValue, Task, Value, ValueList, is_absent, leaves
from workflow.yaml.bash import Slot
from workflow.yaml.syntax.placeholders import Placeholder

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
