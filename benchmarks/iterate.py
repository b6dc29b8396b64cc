"""What a round of an `iterate` step costs, beside a bare multiprocessing loop that does the same sums.

    python benchmarks/iterate.py [WORKERS [REPEATS]]

Each worker has one partition, adds it to the state, and sends that back. The bare loop keeps its
processes and talks to them through pipes; unlike wf it writes no checkpoint. The two take turns,
and the medians are printed. Times run from the end of the first round to the end of the last, and
CPU time is that of the loop's process and its workers. It runs in a new folder under the current one.
"""

import functools
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from steps import Done

# Elements of the state, rounds and chunk_size.
CASES = {
    "10 numbers": (10, 10_000, None),
    "100 MB": (12_500_000, 3, None),
    "100 MB, chunks of 65,536": (12_500_000, 3, 65_536),
    "100 MB, chunks of 1,000,000": (12_500_000, 3, 1_000_000),
}


def clocks() -> tuple[float, float]:
    workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.perf_counter(), time.process_time() + workers


class Sums:
    def __init__(self, times: Path, length: int, rounds: int):
        self.times, self.length, self.rounds = times, length, rounds

    def load(self, partition: float):
        return partition

    def initialize(self):
        return np.zeros(self.length)

    def map(self, data, state):
        return state + data

    def reduce(self, left, right):
        return left + right

    def update(self, state, total):
        if state[0] == 0:
            total[1:3] = clocks()
        else:
            total[1:3] = state[1:3]
        total[0] = state[0] + 1
        if state[0] == self.rounds:
            return Done(((clocks() - state[1:3]) / self.rounds).tolist())
        total[3:] *= 0.1
        return total

    def finish(self, result):
        self.times.write_text(json.dumps(result))


def serve(sums: Sums, data: float, pipe) -> None:
    while (state := pipe.recv()) is not None:
        pipe.send(sums.map(data, state))


def bare(folder: Path, workers: int, length: int, rounds: int, _: int | None) -> list[float]:
    sums, pipes = Sums(folder, length, rounds), [multiprocessing.Pipe() for _ in range(workers)]
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=serve, args=(sums, n, pipe[1])) for n, pipe in enumerate(pipes)]
    for process in processes:
        process.start()
    state = sums.initialize()
    while not isinstance(state, Done):
        for pipe, _ in pipes:
            pipe.send(state)
        state = sums.update(state, functools.reduce(sums.reduce, [pipe.recv() for pipe, _ in pipes]))
    for (pipe, _), process in zip(pipes, processes, strict=True):
        pipe.send(None)
        process.join()
    return state.result


def with_wf(folder: Path, workers: int, length: int, rounds: int, chunk_size: int | None) -> list[float]:
    step = {
        "iterate": f"{Path(__file__).absolute()}:Sums",
        "partitions": [*range(workers)],
        "cpus": workers,
        "max_rounds": rounds + 1,
        "always": True,
        "with": {"length": length, "rounds": rounds},
        "out": {"times": "times.json"},
    } | ({"chunk_size": chunk_size} if chunk_size else {})
    (folder / "pipeline.yaml").write_text(json.dumps({"steps": {"sums": step}}))
    words = [Path(sys.executable).with_name("wf"), "run", "pipeline.yaml", f"-j{workers}"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"the run failed:\n{done.stderr[-2000:]}")
    return json.loads((folder / "results/sums/times.json").read_text())


def main() -> None:
    if len(sys.argv) > 3 or not all(word.isdigit() and int(word) for word in sys.argv[1:]):
        sys.exit(__doc__)
    workers, repeats = (*map(int, sys.argv[1:]), *(2, 5)[len(sys.argv) - 1 :])
    print(f"{f'ms a round, {workers} workers':28} {'':5}{'bare':>9}{'wf':>9}{'ratio':>7}")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for name, case in CASES.items():
            runs = [[way(Path(folder), workers, *case) for way in (bare, with_wf)] for _ in range(repeats)]
            for index, clock in enumerate(("wall", "CPU")):
                theirs, ours = (1000 * statistics.median(run[way][index] for run in runs) for way in (0, 1))
                print(f"{name:28} {clock:5}{theirs:9.3f}{ours:9.3f}{ours / theirs:7.2f}", flush=True)


if __name__ == "__main__":
    main()
