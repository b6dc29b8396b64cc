import contextlib
import sys
from pathlib import Path

# A path in full that leads to the project, wherever a test has put it.
sys.path.append("/proc/self/cwd/site")


def run(out: Path):
    with contextlib.chdir(Path(__file__).parents[1]):
        import far
    out.write_text(f"{far.N}\n")
