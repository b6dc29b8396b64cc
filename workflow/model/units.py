"""Sizes and durations, as people type them. Each parser raises ValueError with the remedy."""

import math
import re

# In place of a step's `memory` or `time`: learn it from the step's tasks.
AUTO = "auto"
_SIZE = re.compile(r"(\d{1,12}(?:\.\d+)?)[ .]?([KMGT])(?:i?B)?", re.ASCII | re.IGNORECASE)
_SPAN = r"(\d{1,9}(?:\.\d+)?) ?(d|h|min|m|s) ?"
_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,5}):([0-5]\d):([0-5]\d)", re.ASCII)
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2}
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1}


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


def parse_gpu_type(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", text, re.ASCII):
        raise ValueError("write the site's name for it, such as a100")
    return text


def show_memory(megabytes: float) -> str:
    if megabytes < 1:
        return f"{math.ceil(megabytes * 1024)}K"
    return f"{megabytes / 1024:,.1f}G".replace(".0G", "G") if megabytes >= 1024 else f"{megabytes:.0f}M"


def show_seconds(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
