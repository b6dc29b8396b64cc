"""Numbers, sizes, durations and truth, as people type them. Each parser raises ValueError with the remedy."""

import math
import re

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,100}", re.ASCII)
_SIZE = re.compile(r"(\d{1,12}(?:\.\d+)?)[ .]?([KMGT])(?:i?B)?", re.ASCII | re.IGNORECASE)
_SPAN = r"(\d{1,9}(?:\.\d+)?) ?(d|h|min|m|s) ?"
_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,5}):([0-5]\d):([0-5]\d)", re.ASCII)
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2}
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1}
_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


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


def parse_memory_mb(text: str) -> int:
    match = _SIZE.fullmatch(text)
    if not match or not float(match[1]):
        raise ValueError("write a size with its unit, such as 500M or 4G")
    return math.ceil(float(match[1]) * _MEGABYTES[match[2].upper()])


def parse_seconds(text: str, least: int = 1) -> int:
    total = -1.0
    if clock := _CLOCK.fullmatch(text):
        total = sum(
            int(part or 0) * _SECONDS[unit] for part, unit in zip(clock.groups(), "dhms", strict=True)
        )
    elif re.fullmatch(f"({_SPAN})+", text.lower()):
        total = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_SPAN, text.lower()))
    if total < 0 or math.ceil(total) < least:
        raise ValueError("write a time with its unit, such as 90s, 30m, 2h, 1d or 01:30:00")
    return math.ceil(total)


def show_memory(megabytes: float) -> str:
    if megabytes < 1:
        return f"{math.ceil(megabytes * 1024)}K"
    return f"{megabytes / 1024:,.1f}G".replace(".0G", "G") if megabytes >= 1024 else f"{megabytes:.0f}M"


def show_seconds(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
