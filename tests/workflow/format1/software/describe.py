import os
from pathlib import Path


def describe(text: Path):
    text.write_text(Path(os.environ["CONDA_PREFIX"]).name)
