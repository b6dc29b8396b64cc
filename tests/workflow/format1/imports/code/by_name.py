import importlib
from pathlib import Path


def run(out: Path):
    out.write_text(f"{importlib.import_module('plugin').N}\n")
