from pathlib import Path

N = 1


def run(out: Path):
    out.write_text(f"{N}\n")
