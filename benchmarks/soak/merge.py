import time
from pathlib import Path


def merge(parts: list[Path], text: Path) -> None:
    for part in parts:
        with text.open("a") as merged:
            merged.write(part.read_text())
        time.sleep(0.02)
