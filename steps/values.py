"""Numbers and truth as people type them, and the values that tasks write. Parsers raise ValueError with the remedy."""

import re

VALUE_TYPES = ("text", "int", "float", "bool", "list")
VALUE_BYTES = 2**20
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,100}", re.ASCII)
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def parse_integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise ValueError("write a whole number, such as 4")
    return int(text)


def parse_number(text: str) -> int | float:
    if not _NUMBER.fullmatch(text):
        raise ValueError("write a number, such as 0.05 or 1e-7")
    return int(text) if _INTEGER.fullmatch(text) else float(text)


def parse_count(text: str, least: int = 1) -> int:
    if not _INTEGER.fullmatch(text) or int(text) < least:
        raise ValueError(f"write a whole number, {least} or more")
    return int(text)


def parse_truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError("write true or false")
    return _TRUTH[text.lower()]


def normalised(text: str, kind: str) -> str:
    """Return text of this type as a script gets it: `010` is the int `10`, and `Yes` the bool `true`."""
    if kind == "float":
        parse_number(text)
    elif kind == "int":
        return str(parse_integer(text))
    return str(parse_truth(text)).lower() if kind == "bool" else text


def read_value(path: str, kind: str) -> str | list[str]:
    """Return the value in a file that a task wrote. The ValueError says what the file holds instead."""
    with open(path, "rb") as file:
        content = file.read(VALUE_BYTES + 1)
    if len(content) > VALUE_BYTES:
        raise ValueError(f"is over the limit of {VALUE_BYTES >> 20} MiB: make it a file, with no `type`")
    try:
        text = content.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text") from None
    if "\0" in text:
        raise ValueError("holds a NUL character")
    if kind == "list":
        return [item for line in text.split("\n") if (item := line.strip())]
    try:
        return normalised(text, kind)
    except ValueError as error:
        raise ValueError(f"is {text[:80]!r}, which is no {kind}: {error}") from None
