"""Cells as parts of a task's name, which is also the path of its results. This must never change."""

import re
from functools import lru_cache

from steps.files import digest_of

_UNSAFE = re.compile(r"^\.|[^\w.+,=@-]")
_LONGEST_BYTES = 200


@lru_cache(maxsize=1 << 12)
def encode(cell: str) -> str:
    encoded = _UNSAFE.sub(_escape, cell)
    raw = encoded.encode()
    if len(raw) <= _LONGEST_BYTES:
        return encoded
    return f"{raw[:100].decode(errors='ignore')}~{digest_of(raw)}"


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogateescape"))


def task_name(step: str, key: tuple[str, ...]) -> str:
    return "/".join([step, *map(encode, key)])


def is_within(name: str, target: str) -> bool:
    return name == target or name.startswith(f"{target}/")


def spellings(target: str) -> set[str]:
    """A target may be typed as it is shown, or with its cells as they are in the sheet."""
    step, *cells = target.rstrip("/").split("/")
    return {target.rstrip("/"), task_name(step, tuple(cells))}
