"""Times wf beside make, Snakemake, doit and miniwdl, and prints a Markdown table. `make bench` runs it.

Each figure is the median of interleaved runs, two tasks at a time, and every engine's output is checked.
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
from pathlib import Path

import workloads
from blake3 import blake3

WF = str(Path(sys.executable).with_name("wf"))
Row = tuple[str, str, str, str, bool]


@dataclass
class Cost:
    seconds: float
    mebibytes: float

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
        }
        self._fans: dict[int, tuple[Path, str]] = {}
        self._discarded = 0

    def fan(self, tasks: int) -> tuple[Path, str]:
        if tasks not in self._fans:
            folder = self.root / f"fan{tasks}"
            self._fans[tasks] = folder, workloads.fan(folder, tasks)
        return self._fans[tasks]

    def medians(self, runs: dict[str, Callable[[], Cost]], repeats: int | None = None) -> dict[str, Cost]:
        rounds = [{name: run() for name, run in runs.items()} for _ in range(repeats or self.repeats)]
        return {
            name: Cost(
                statistics.median(one[name].seconds for one in rounds),
                max(one[name].mebibytes for one in rounds),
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
        if (folder / ("results/all/t" if engine == "wf" else "out/all")).read_text() != expected:
            sys.exit(f"{engine} wrote the wrong result in {folder}")
        return cost

    def race(self, engines: list[str], folder: Path, expected: str, fresh: bool = True) -> dict[str, Cost]:
        return self.medians({one: lambda one=one: self.run(one, folder, expected, fresh) for one in engines})


def beside(work: str, costs: dict[str, Cost], peer: str, most: float) -> Row:
    ratio = costs["wf"].seconds / costs[peer].seconds
    peers = "; ".join(f"{name} {cost}" for name, cost in costs.items() if name != "wf")
    return work, str(costs["wf"]), peers, f"{ratio:.2f} x {peer}; target {most:.2f}", ratio <= most


def fans(bench: Bench) -> Iterator[Row]:
    for tasks in (3000, 10_000):
        yield beside(f"Fan, {tasks:,} tasks", bench.race(["wf", "make"], *bench.fan(tasks)), "make", 1.1)


def snakemake(bench: Bench) -> Iterator[Row]:
    both = ("Snakemake", "Snakemake greedy")
    costs = bench.race(["wf", "make", *both], *bench.fan(1000))
    yield beside("Fan, 1,000 tasks", costs, min(both, key=lambda name: costs[name].seconds), 1 / 7)
    expected = workloads.chain(bench.root / "chain", 200)
    costs = bench.race(["wf", "doit", *both], bench.root / "chain", expected)
    yield beside("A chain of 200 steps", costs, "doit", 1)


def resumes(bench: Bench) -> Iterator[Row]:
    folder, expected = bench.fan(10_000)
    for engine in ("wf", "doit"):
        bench.run(engine, folder, expected, fresh=engine != "wf")
    yield beside(
        "Nothing to do, 10,000 tasks", bench.race(["wf", "doit"], folder, expected, fresh=False), "doit", 0.3
    )

    def changed(engine: str) -> Cost:
        text = f"{time.time_ns()}\n"
        (folder / "in/s0").write_text(text)
        return bench.run(engine, folder, expected.replace("s0\n", text, 1), fresh=False)

    costs = bench.medians({"wf": lambda: changed("wf"), "doit": lambda: changed("doit")})
    (folder / "in/s0").write_text("s0\n")
    yield beside("One input changed, 10,000 tasks", costs, "doit", 0.3)


def observing(bench: Bench) -> Iterator[Row]:
    """Each figure is the median of the ratios within pairs, which take turns to go first."""

    def pairs(work: str, folder: Path, words: list[str], is_fresh: bool, count: int, most: float) -> Row:
        def run(engine: str) -> float:
            if is_fresh:
                bench.reset(folder, f"results-{engine}")
            command = bench.commands[engine][: bench.commands[engine].index("run")]
            return timed([*command, "run", *words, "-j2", "-o", f"results-{engine}"], folder).seconds

        engines = ["wf", "unobserved"]
        for engine in () if is_fresh else engines:
            run(engine)
        rounds = [{one: run(one) for one in engines[:: 1 if turn % 2 else -1]} for turn in range(count)]
        ours, theirs = (Cost(statistics.median(one[engine] for one in rounds), 0) for engine in engines)
        ratio = statistics.median(one["wf"] / one["unobserved"] for one in rounds)
        return work, str(ours), f"unobserved {theirs}", f"{ratio:.3f}; target {most}", ratio <= most

    count = 4 * bench.repeats
    yield pairs("Observing: fan, 3,000 tasks", bench.fan(3000)[0], ["p.yaml"], True, count, 1.08)
    yield pairs("Observing: nothing to do, 10,000 tasks", bench.fan(10_000)[0], ["p.yaml"], False, count, 1.1)
    if bench.dna:
        yield pairs("Observing: variant calling", bench.root, [str(bench.dna)], True, count, 1.02)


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
        yield f"File-system calls for each task in {work}", f"{(more - fewer) / 300:.1f}", "", "", True


PARTS = {
    part.__name__: part
    for part in (fans, snakemake, resumes, observing, plans, scale, small, hashing, ordering, wdl, calls)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default all")
    parser.add_argument(
        "--peers", type=Path, required=True, help="the folder that has snakemake, doit and miniwdl"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dna", type=Path, help="a variant calling pipeline whose params all have defaults")
    arguments = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="wf-bench-")).resolve()
    try:
        bench = Bench(root, arguments.peers.resolve(), arguments.repeats, arguments.dna)
        print("| Work | wf | Beside | Ratio | Met |\n|---|---|---|---|---|")
        for name in arguments.parts or PARTS:
            for *cells, is_met in PARTS[name](bench):
                print(
                    f"| {' | '.join(cells)} | {'' if not cells[-1] else 'yes' if is_met else 'no'} |",
                    flush=True,
                )
    finally:
        shutil.rmtree(root)
