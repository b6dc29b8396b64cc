"""Tiny tasks on a cluster: with no setting, and with one job each.

    python benchmarks/packing.py drmaa|slurm [TASKS]

It runs the real `wf` in a new folder under the current one, which the nodes must see. Each task
writes down its job's id, so jobs are counted without asking wf.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

PIPELINE = """
tables:
  numbers: {file: numbers.tsv}
steps:
  tiny:
    each: [n]
    out: {job: job.txt}
    run: echo "${SLURM_JOB_ID:-$JOB_ID.$SGE_TASK_ID}" > ${{ out.job }}
"""


def measure(scheduler: str, tasks: int, pack: str) -> tuple[int, float]:
    """The number of jobs, and the seconds from the command's start to its end."""
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name)
        (folder / "pipeline.yaml").write_text(PIPELINE)
        (folder / "numbers.tsv").write_text("n\n" + "".join(f"{n}\n" for n in range(tasks)))
        (folder / "site.yaml").write_text(f"pack: {pack}\n")
        words = [str(Path(sys.executable).with_name("wf")), "run", "pipeline.yaml", "--scheduler", scheduler]
        if pack != "auto":
            words += ["--profile", "site.yaml"]
        began = time.monotonic()
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        seconds = time.monotonic() - began
        jobs = [path.read_text() for path in folder.glob("results/tiny/*/job.txt")]
        if done.returncode or len(jobs) != tasks:
            sys.exit(f"the run failed:\n{done.stderr[-2000:]}")
        return len(set(jobs)), seconds


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    scheduler, tasks = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 2000
    times = []
    for pack in ("auto", "1"):
        jobs, seconds = measure(scheduler, tasks, pack)
        times.append(seconds)
        print(f"{scheduler}, pack: {pack:4} {tasks} tasks in {jobs:4} jobs, {seconds:6.1f} s", flush=True)
    print(f"packing is {times[1] / times[0]:.1f} times sooner")


if __name__ == "__main__":
    main()
