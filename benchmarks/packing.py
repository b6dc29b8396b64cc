"""Tiny tasks on a cluster: with no setting, and, unless they are very many, with one job each.

    python benchmarks/packing.py drmaa|slurm [TASKS]

It runs the real `wf` in a new folder under the current one, which the nodes must see. Each task
writes down its job's id, so jobs are counted without asking wf.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_UNPACKED = 5000
PIPELINE = """
tables:
  numbers: {file: numbers.tsv}
steps:
  tiny:
    each: [n]
    out: {job: job.txt}
    run: echo "${SLURM_JOB_ID:-$JOB_ID.$SGE_TASK_ID}" > ${{ out.job }}
"""


def measure(scheduler: str, tasks: int, pack: str) -> float:
    """Print what a run took, and return the seconds from the command's start to its end."""
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name)
        (folder / "pipeline.yaml").write_text(PIPELINE)
        (folder / "numbers.tsv").write_text("n\n" + "".join(f"{n}\n" for n in range(tasks)))
        (folder / "site.yaml").write_text(f"pack: {pack}\n")
        words = [str(Path(sys.executable).with_name("wf")), "run", "pipeline.yaml", "--scheduler", scheduler]
        if pack != "auto":
            words += ["--profile", "site.yaml"]
        began = time.monotonic()
        with open(folder / "log", "w") as log:
            controller = subprocess.Popen(words, cwd=folder, stderr=log)
        _, controller.returncode, usage = os.wait4(controller.pid, 0)
        seconds = time.monotonic() - began
        jobs = [path.read_text() for path in folder.glob("results/tiny/*/job.txt")]
        if controller.returncode or len(jobs) != tasks:
            sys.exit(f"the run failed:\n{(folder / 'log').read_text()[-2000:]}")
    cores = (usage.ru_utime + usage.ru_stime) / seconds
    print(
        f"{scheduler}, pack: {pack:4} {tasks} tasks in {len(set(jobs)):4} jobs, {seconds:6.1f} s; "
        f"the controller took {usage.ru_maxrss / 1024:.0f} MiB and {cores:.2f} of a core",
        flush=True,
    )
    return seconds


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    scheduler, tasks = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 2000
    packed = measure(scheduler, tasks, "auto")
    if tasks <= MOST_UNPACKED:
        print(f"packing is {measure(scheduler, tasks, '1') / packed:.1f} times sooner")


if __name__ == "__main__":
    main()
