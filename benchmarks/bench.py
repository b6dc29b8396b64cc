"""Times wf beside make, Snakemake, doit and miniwdl, and prints a Markdown table. `make bench` runs it.

The engines take turns, two tasks at a time, and each one's output is checked. A time is the median of its runs,
and a ratio the median of those within each turn.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import workloads
from blake3 import blake3

from steps.observing.library import LIBRARY

WF = str(Path(sys.executable).with_name("wf"))
FLOORS = [sys.executable, str(Path(__file__).with_name("floors.py"))]
Row = tuple[str, str, str, str, bool | None]


@dataclass
class Cost:
    seconds: float
    mebibytes: float
    # If it is a median: the seconds of each turn.
    turns: tuple[float, ...] = ()

    def over(self, other: "Cost") -> float:
        if not (self.turns and other.turns):
            return self.seconds / other.seconds
        return statistics.median(ours / theirs for ours, theirs in zip(self.turns, other.turns, strict=True))

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s"


def timed(command: list[str], folder: Path) -> Cost:
    with tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode()[-2000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024)


class Bench:
    def __init__(self, root: Path, peers: Path, repeats: int, dna: Path | None) -> None:
        self.root, self.peers, self.repeats, self.dna = root, peers, repeats, dna and dna.resolve()
        snakemake = [str(peers / "snakemake"), "-c2", "--quiet", "all"]
        self.commands = {
            "wf": [WF, "run", "p.yaml", "-j2"],
            "unobserved": [
                sys.executable,
                str(Path(__file__).with_name("unobserved.py")),
                "run",
                "p.yaml",
                "-j2",
            ],
            "make": [*workloads.STRICT_MAKE, "-j2"],
            "Snakemake": snakemake,
            "Snakemake greedy": [*snakemake, "--scheduler", "greedy"],
            "doit": [str(peers / "doit"), "-n2", "-Pthread"],
            "wf trusting": [*FLOORS, "trusting", "run", "p.yaml", "-j2"],
        }
        self._fans: dict[int, tuple[Path, str]] = {}
        self._discarded = 0

    def fan(self, tasks: int) -> tuple[Path, str]:
        if tasks not in self._fans:
            folder = self.root / f"fan{tasks}"
            self._fans[tasks] = folder, workloads.fan(folder, tasks)
        return self._fans[tasks]

    def medians(self, runs: dict[str, Callable[[], Cost]], repeats: int | None = None) -> dict[str, Cost]:
        orders = ([*runs][:: -1 if turn % 2 else 1] for turn in range(repeats or self.repeats))
        rounds = [{name: runs[name]() for name in order} for order in orders]
        return {
            name: Cost(
                statistics.median(one[name].seconds for one in rounds),
                max(one[name].mebibytes for one in rounds),
                tuple(one[name].seconds for one in rounds),
            )
            for name in runs
        }

    def reset(self, folder: Path, *names: str) -> None:
        """Moved, not deleted: ext4 is slow to create files just after many were removed."""
        for path in (path for name in names for path in folder.glob(name)):
            self._discarded += 1
            path.rename(self.root / f"discarded{self._discarded}")
        (folder / "out").mkdir(exist_ok=True)
        os.sync()

    def run(self, engine: str, folder: Path, expected: str, fresh: bool = True) -> Cost:
        if fresh:
            self.reset(folder, *(["results"] if engine == "wf" else ["out", ".snakemake", ".doit.db*"]))
        cost = timed(self.commands[engine], folder)
        if (folder / ("results/all/t" if engine.startswith("wf") else "out/all")).read_text() != expected:
            sys.exit(f"{engine} wrote the wrong result in {folder}")
        return cost

    def race(self, engines: list[str], folder: Path, expected: str, fresh: bool = True) -> dict[str, Cost]:
        return self.medians({one: lambda one=one: self.run(one, folder, expected, fresh) for one in engines})


def beside(work: str, costs: dict[str, Cost], peer: str, most: float) -> Row:
    ratio = costs["wf"].over(costs[peer])
    peers = "; ".join(f"{name} {cost}" for name, cost in costs.items() if name != "wf")
    return work, str(costs["wf"]), peers, f"{ratio:.2f} x {peer}; target {most:.2f}", ratio <= most


def floors(costs: dict[str, Cost], peer: str, *names: str) -> Iterator[Row]:
    """Take these models out of `costs`, and yield a row for each."""
    for name in names:
        cost = costs.pop(name)
        yield f"Floor of the next row: {name}", str(cost), "", f"{cost.over(costs[peer]):.2f} x {peer}", None


def with_floors(
    bench: Bench, engines: list[str], folder: Path, expected: str, tasks: int, workers: int
) -> dict[str, Cost]:
    """Race the engines, and two models that only start as many tasks."""
    if not (program := bench.root / "floor").exists():
        subprocess.run(["cc", "-O2", "-w", "-o", program, Path(__file__).with_name("floor.c")], check=True)

    def model(*words: str) -> Cost:
        bench.reset(folder, "results", "out")
        cost = timed([*words, str(tasks), str(workers), str(LIBRARY)], folder)
        bench.reset(folder, "results", "out")
        return cost

    runs = {one: partial(bench.run, one, folder, expected) for one in engines}
    return bench.medians(
        runs | {"C": partial(model, str(program)), "warm bash": partial(model, *FLOORS, "warm")}
    )


def fans(bench: Bench) -> Iterator[Row]:
    costs = with_floors(bench, ["wf", "make"], *bench.fan(3000), 3000, 2)
    yield from floors(costs, "make", "C", "warm bash")
    yield beside("Fan, 3,000 tasks", costs, "make", 1.1)
    yield beside("Fan, 10,000 tasks", bench.race(["wf", "make"], *bench.fan(10_000)), "make", 1.1)


def snakemake(bench: Bench) -> Iterator[Row]:
    costs = bench.race(["wf", "Snakemake greedy"], *bench.fan(1000))
    yield beside("Fan, 1,000 tasks", costs, "Snakemake greedy", 1 / 7)


def chain(bench: Bench) -> Iterator[Row]:
    expected = workloads.chain(bench.root / "chain", 200)
    costs = with_floors(bench, ["wf", "doit", "Snakemake greedy"], bench.root / "chain", expected, 200, 1)
    yield from floors(costs, "doit", "C", "warm bash")
    yield beside("A chain of 200 steps", costs, "doit", 1)


def resumes(bench: Bench) -> Iterator[Row]:
    folder, expected = bench.fan(10_000)
    for engine in ("wf", "doit"):
        bench.run(engine, folder, expected, fresh=engine != "wf")
    engines, snapshot = ("wf", "doit", "wf trusting"), partial(timed, [*FLOORS, "snapshot"], folder)
    snapshot()
    runs = {one: partial(bench.run, one, folder, expected, fresh=False) for one in engines}
    costs = bench.medians(runs | {"snapshot": snapshot})
    yield from floors(costs, "doit", "wf trusting", "snapshot")
    yield beside("Nothing to do, 10,000 tasks", costs, "doit", 0.3)

    def changed(engine: str) -> Cost:
        text = f"{time.time_ns()}\n"
        (folder / "in/s0").write_text(text)
        return bench.run(engine, folder, expected.replace("s0\n", text, 1), fresh=False)

    costs = bench.medians({one: partial(changed, one) for one in engines})
    (folder / "in/s0").write_text("s0\n")
    yield from floors(costs, "doit", "wf trusting")
    yield beside("One input changed, 10,000 tasks", costs, "doit", 0.3)


def observing(bench: Bench) -> Iterator[Row]:
    """Each figure is the median of the ratios within pairs, which take turns to go first."""

    def pairs(work: str, folder: Path, words: list[str], count: int, most: float) -> Row:
        def run(engine: str) -> float:
            bench.reset(folder, f"results-{engine}")
            command = bench.commands[engine][: bench.commands[engine].index("run")]
            return timed([*command, "run", *words, "-j2", "-o", f"results-{engine}"], folder).seconds

        engines = ["wf", "unobserved"]
        rounds = [{one: run(one) for one in engines[:: 1 if turn % 2 else -1]} for turn in range(count)]
        ours, theirs = (Cost(statistics.median(one[engine] for one in rounds), 0) for engine in engines)
        ratio = statistics.median(one["wf"] / one["unobserved"] for one in rounds)
        return work, str(ours), f"unobserved {theirs}", f"{ratio:.3f}; target {most}", ratio <= most

    count = 2 * bench.repeats
    yield pairs("Observing: fan, 3,000 tasks", bench.fan(3000)[0], ["p.yaml"], count, 1.08)
    if bench.dna:
        yield pairs("Observing: variant calling", bench.root, [str(bench.dna)], count, 1.02)


def plans(bench: Bench) -> Iterator[Row]:
    def plan(folder: Path) -> Callable[[], Cost]:
        return lambda: timed([WF, "plan", "p.yaml", "-o", "unused"], folder)

    folder, _ = bench.fan(100_000)
    costs = bench.medians(
        {"wf": plan(folder), "make -n": lambda: timed([*workloads.STRICT_MAKE, "-n"], folder)}
    )
    work, ours, *rest, is_met = beside("Plan of 100,000 tasks", costs, "make -n", 1)
    yield (
        work,
        f"{ours}, {costs['wf'].mebibytes:.0f} MiB",
        rest[0],
        f"{rest[1]}, 250 MiB",
        is_met and costs["wf"].mebibytes <= 250,
    )
    large = plan(bench.fan(1_000_000)[0])()
    work, ours, *rest, is_met = beside(
        "Plan of 1,000,000 tasks (one run)", {"wf": large, "100,000": costs["wf"]}, "100,000", 11
    )
    yield (
        work,
        f"{ours}, {large.mebibytes:.0f} MiB",
        "",
        f"{rest[1]}, 500 MiB",
        is_met and large.mebibytes <= 500,
    )
    workloads.regions(bench.root / "regions", 1000)
    costs = bench.medians({"wf": plan(bench.root / "regions"), "a fan of 10,000": plan(bench.fan(10_000)[0])})
    yield beside("Plan of 1,000 samples x 1,000 regions", costs, "a fan of 10,000", 1)


def scale(bench: Bench) -> Iterator[Row]:
    costs = {
        name: bench.run("wf", *bench.fan(size)) for name, size in (("10 x 10,000", 10_000), ("wf", 100_000))
    }
    costs["10 x 10,000"].seconds *= 10
    yield beside("Fan, 100,000 tasks (one run)", costs, "10 x 10,000", 1.2)
    bench.run("wf", *bench.fan(1000))
    status = {name: bench.fan(size)[0] for name, size in (("wf", 100_000), ("on 1,000", 1000))}
    costs = bench.medians({name: lambda at=at: timed([WF, "status"], at) for name, at in status.items()})
    yield beside("`wf status` after that", costs, "on 1,000", 2)


def small(bench: Bench) -> Iterator[Row]:
    folder = bench.root / "trivial"
    workloads.trivial(folder, 1000)

    def fresh(pipeline: str) -> Cost:
        bench.reset(folder, "results")
        return timed([WF, "run", pipeline, "-j2"], folder)

    costs = bench.medians({"wf": lambda: fresh("python.yaml"), "shell tasks": lambda: fresh("shell.yaml")})
    yield beside("1,000 trivial Python tasks", costs, "shell tasks", 2)
    helps = {
        name: lambda name=name: timed([bench.commands[name][0], "--help"], folder)
        for name in ("wf", "doit", "Snakemake")
    }
    yield beside("`--help`", bench.medians(helps, 9), "doit", 1)


def hashing(bench: Bench) -> Iterator[Row]:
    folder = bench.root / "large"
    workloads.large_input(folder, 2048)

    def with_wf() -> Cost:
        bench.reset(folder, "results", "results-small")
        large = timed([WF, "run", "large.yaml"], folder)
        lines = [json.loads(line) for line in (folder / "results/.wf/journal.jsonl").read_text().splitlines()]
        events = [(line["is"], line.get("task")) for line in lines]
        if events.index(("result", "other")) > events.index(("hashed", None)):
            sys.exit("hashing held up another task")
        return Cost(
            large.seconds - timed([WF, "run", "small.yaml", "-o", "results-small"], folder).seconds, 0
        )

    def alone() -> Cost:
        began = time.perf_counter()
        blake3().update_mmap(folder / "large")
        return Cost(time.perf_counter() - began, 0)

    yield beside(
        "Hashing a 2 GiB input", bench.medians({"wf": with_wf, "BLAKE3 alone": alone}), "BLAKE3 alone", 1.25
    )


def big_data(bench: Bench) -> Iterator[Row]:
    """The inputs are sparse files. Each run is stopped once a task has its result."""

    def first_result(size: int) -> Cost:
        folder = Path(tempfile.mkdtemp(dir=bench.root))
        workloads.sparse_reads(folder, size)
        began = time.perf_counter()
        with subprocess.Popen(bench.commands["wf"], cwd=folder, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not (folder / "results/head").exists():
                time.sleep(0.005)
            seconds = time.perf_counter() - began
            process.terminate()
        if not (folder / "results/head").exists():
            sys.exit(f"no task ran in {folder}")
        return Cost(seconds, 0)

    costs = bench.medians(
        {"wf": partial(first_result, 2**40 // 100), "on tiny inputs": partial(first_result, 1)}
    )
    yield beside("The first result, of 100 inputs that make 1 TiB", costs, "on tiny inputs", 2)


def ordering(bench: Bench) -> Iterator[Row]:
    folder = bench.root / "skewed"
    workloads.skewed(folder)

    def first() -> Cost:
        bench.reset(folder, "results")
        return timed(bench.commands["wf"], folder)

    costs = bench.medians({"without durations": first, "wf": lambda: timed(bench.commands["wf"], folder)})
    yield beside("A skewed DAG, durations known", costs, "without durations", 1)


def wdl(bench: Bench) -> Iterator[Row]:
    (folder := bench.root / "wdl").mkdir()
    workloads.write(folder, {"w.wdl": workloads.SCATTER_WDL, "inputs.json": '{"w.calls": 10000}'})
    miniwdl = [str(bench.peers / "python"), str(Path(__file__).with_name("miniwdl_on_host.py"))]

    def run(command: list[str]) -> Cost:
        bench.reset(folder, "results")
        cost = timed(command, folder)
        if json.loads((folder / "results/outputs.json").read_text()) != {"w.said": list(range(10_000))}:
            sys.exit(f"{command} wrote the wrong result")
        return cost

    runs = {
        "wf": lambda: run([WF, "run", "w.wdl", "--params", "inputs.json", "-j2"]),
        "miniwdl": lambda: run([*miniwdl, "run", "w.wdl", "-i", "inputs.json", "-d", "results/."]),
    }
    yield beside("A WDL scatter of 10,000 calls (one run)", bench.medians(runs, 1), "miniwdl", 1 / 5)


def calls(bench: Bench) -> Iterator[Row]:
    """The difference between two sizes leaves out start-up. The tasks' own calls are left out too."""

    def count(folder: Path) -> int:
        trace = bench.root / "trace"
        traced = "trace=%file,getdents64,fstat,read,write,fsync"
        timed(
            ["strace", "-f", "-b", "execve", "-y", "-o", str(trace), "-e", traced, *bench.commands["wf"]],
            folder,
        )
        lines = trace.read_text(errors="replace").splitlines()
        return sum(
            f"{folder}/" in line and "execve(" not in line and "resumed>" not in line for line in lines
        )

    folders = [bench.fan(size)[0] for size in (300, 600)]
    for work in ("a run", "a resume"):
        fewer, more = map(count, folders)
        yield f"File-system calls for each task in {work}", f"{(more - fewer) / 300:.1f}", "", "", None


PARTS = {
    part.__name__: part
    for part in (
        fans,
        snakemake,
        chain,
        resumes,
        observing,
        plans,
        scale,
        small,
        hashing,
        big_data,
        ordering,
        wdl,
        calls,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default all")
    parser.add_argument(
        "--peers", type=Path, required=True, help="the folder that has snakemake, doit and miniwdl"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dna", type=Path, help="a variant calling pipeline whose params all have defaults")
    arguments = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="wf-bench-")).resolve()
    try:
        bench = Bench(root, arguments.peers.resolve(), arguments.repeats, arguments.dna)
        print("| Work | wf | Beside | Ratio | Met |\n|---|---|---|---|---|")
        for name in arguments.parts or PARTS:
            for *cells, is_met in PARTS[name](bench):
                print(
                    f"| {' | '.join(cells)} | {'' if is_met is None else 'yes' if is_met else 'no'} |",
                    flush=True,
                )
    finally:
        shutil.rmtree(root)
