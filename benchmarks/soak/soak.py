"""Kill the real controller at random moments, and compare the results and the published files with an undisturbed run's.

python benchmarks/soak/soak.py 200
python benchmarks/soak/soak.py 30 --scheduler slurm    # in a folder that the nodes see
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WF = Path(sys.executable).with_name("wf")
PIPELINE = Path(__file__).with_name("pipeline.yaml")


def contents(results: Path) -> dict[Path, bytes]:
    files = (path.relative_to(results) for path in results.rglob("*") if path.is_file())
    return {path: (results / path).read_bytes() for path in files if path.parts[0] != ".wf"}


def tree_of(results: Path) -> Path:
    return results.with_suffix(".published")


def start(results: Path, scheduler: str) -> "subprocess.Popen[bytes]":
    """Returns once it holds the lock: a kill before that would prove nothing."""
    before = set(results.glob(".wf/lock/*"))
    with results.with_suffix(".log").open("ab") as log:
        options = ["--scheduler", scheduler, "--profile", str(PIPELINE.with_name("profile.yaml"))]
        folders = ["-o", str(results), "--publish", str(tree_of(results))]
        process = subprocess.Popen([WF, "run", PIPELINE, *folders, *options], stderr=log)
    while process.poll() is None and not set(results.glob(".wf/lock/*")) - before:
        time.sleep(0.002)
    return process


def finish(process: "subprocess.Popen[bytes]", results: Path, seconds: float | None = None) -> bool:
    """False if it had to be killed."""
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        return False
    if process.returncode:
        sys.exit(f"wf exited {process.returncode}:\n{results.with_suffix('.log').read_text()}")
    return True


def soak(folder: Path, kills: int, scheduler: str, seed: int) -> None:
    chance, clean = random.Random(seed), folder / "undisturbed"
    process, began = start(clean, scheduler), time.monotonic()
    finish(process, clean)
    seconds, killed, runs, midway = time.monotonic() - began, 0, 0, 0
    published = contents(tree_of(clean))
    while killed < kills:
        runs += 1
        results = folder / f"run-{runs}"
        while not finish(
            start(results, scheduler), results, chance.uniform(0, seconds / 2) if killed < kills else None
        ):
            killed += 1
            if not (found := contents(tree_of(results))).items() <= published.items():
                sys.exit(f"a kill left a wrong file in {tree_of(results)}")
            midway += 0 < len(found) < len(published)
        if contents(results) != contents(clean) or contents(tree_of(results)) != published:
            sys.exit(
                f"run {runs} differs from the undisturbed one:\n{results.with_suffix('.log').read_text()}"
            )
        for one in (results, tree_of(results)):
            shutil.rmtree(one)
    print(f"{scheduler}: {killed} kills in {runs} runs, all identical; {midway} left a tree partly published")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kills", type=int)
    parser.add_argument("--scheduler", default="local")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="soak-", dir=".") as folder:
        soak(Path(folder).resolve(), arguments.kills, arguments.scheduler, arguments.seed)
