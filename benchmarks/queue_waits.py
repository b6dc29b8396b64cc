"""A chain of six short steps for 20 samples, on a cluster that holds each job for 15 s.

    python benchmarks/queue_waits.py drmaa|slurm

It runs the real `wf` in a new folder under the current one, which the nodes must see. Slurm delays each job itself.
Grid Engine cannot, so there jobs are submitted on hold, and this script releases them.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

WAIT, STEPS, SAMPLES = 15, 6, 20
JOB = 'echo "${SLURM_JOB_ID:-$JOB_ID.$SGE_TASK_ID}"'
NATIVE = {"slurm": f"--begin=now+{WAIT}", "drmaa": "-h"}


def pipeline() -> str:
    text = f"tables:\n  t: {{values: {{n: {[*range(SAMPLES)]}}}}}\nsteps:\n"
    for step in range(STEPS):
        before = f"cat ${{{{ chain{step - 1}.o }}}}; " if step else ""
        text += f"  chain{step}: {{each: [n], out: {{o: o}}, run: '({before}{JOB}) > o'}}\n"
    return text


def release_due(first_seen: dict[str, float]) -> None:
    """Release those of this benchmark's Grid Engine jobs that have been held for long enough."""
    listing = subprocess.run(["qstat", "-s", "h"], capture_output=True, text=True, check=True).stdout
    for job in {line.split()[0] for line in listing.splitlines() if " wf-chain" in line}:
        if time.monotonic() - first_seen.setdefault(job, time.monotonic()) >= WAIT:
            subprocess.run(["qrls", job], capture_output=True)


def main() -> None:
    if len(sys.argv) != 2 or (scheduler := sys.argv[1]) not in NATIVE:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder, first_seen = Path(name), dict[str, float]()
        (folder / "pipeline.yaml").write_text(pipeline())
        (folder / "site.yaml").write_text(f"scheduler: {scheduler}\nnative: {NATIVE[scheduler]}\n")
        words = [str(Path(sys.executable).with_name("wf")), "run", "pipeline.yaml", "--profile", "site.yaml"]
        began = time.monotonic()
        with open(folder / "log", "w") as log, subprocess.Popen(words, cwd=folder, stderr=log) as run:
            while run.poll() is None:
                time.sleep(0.2)
                if scheduler == "drmaa":
                    release_due(first_seen)
        seconds = time.monotonic() - began
        jobs = [
            job for path in folder.glob(f"results/chain{STEPS - 1}/*/o") for job in path.read_text().split()
        ]
        if run.returncode or len(jobs) != STEPS * SAMPLES:
            sys.exit(f"the run failed:\n{(folder / 'log').read_text()[-2000:]}")
    print(
        f"{scheduler}: {len(jobs)} tasks in {len(set(jobs))} jobs, {seconds:.1f} s: {seconds / WAIT:.1f} waits"
    )


if __name__ == "__main__":
    main()
