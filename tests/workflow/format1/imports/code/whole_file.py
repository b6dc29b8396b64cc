import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "lib"))
import registry


def run(out: Path):
    out.write_text(f"{registry.N}\n")


def unnamed():
    """The release counted this too, because `registry` uses sys.modules."""
