"""How wf's own CPU time grows when each feature is used at ten times the size.

    python benchmarks/growth.py [FEATURE...]

Each cell has the CPU seconds of the wf process at the large size, without its tasks', and how many times its
time at the small size that is. Start-up, which is the time at a size of 2, is taken off both.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

SMALL, LARGE = 300, 3000
TIMED_WF = """
import atexit, os, time
from workflow.cli import main
atexit.register(lambda: open(os.environ["CPU_FILE"], "w").write(str(time.process_time())))
main()
"""
COMMANDS = {
    "run": ["run", "p.yaml", "-j2"],
    "resume": ["run", "p.yaml", "-j2"],
    "plan": ["plan", "p.yaml"],
    "report": ["report", "--html", "report.html"],
    "clean": ["clean"],
}
KEEPING = {
    "verify": ["verify"],
    "du": ["du", "--by", "group"],
    "tasks": ["tasks", "--by", "group"],
    "crate": ["report", "--crate", "crate"],
    "freeze": ["freeze", "a"],
    "frozen resume": ["run", "p.yaml"],
}
SAMPLES = {"samples": {"file": "samples.csv", "paths": ["file"]}}


def step(script: str, *each: str, **keys: object) -> dict[str, object]:
    return {"each": each, "out": {"o": "o"}, "run": script.replace("<", "${{ ").replace(">>", " }}"), **keys}


COPY = step("cat <file>> > o", "sample")
SPLIT = {"out": {"d": "d/"}, "run": "mkdir d; cp ${{ file[*] }} d"}


def one_call(size: int) -> dict[str, object]:
    call = {"pipeline": "called.yaml", "each": ["sample"], "with": {"given": "${{ file }}"}}
    return {"steps": {"qc": call, "all": step("cat <qc.o[*]>> > o")}}


def many_calls(size: int) -> dict[str, object]:
    calls = {
        f"qc{n}": {"pipeline": "called.yaml", "with": {"given": f"in/s{n}.fq"}} for n in range(size // 5 + 1)
    }
    return {"steps": calls}


def many_steps(size: int) -> dict[str, object]:
    chain = {f"s{n + 1}": step(f"cat <s{n}.o>> > o") for n in range(size // 2)}
    return {"steps": {"s0": step("echo > o"), **chain}}


def values(size: int) -> dict[str, object]:
    count = step("echo $((RANDOM % 4)) > o", "sample", out={"n": {"path": "o", "type": "int"}})
    kept = step("echo <a.n>> > o", "sample", when="a.n > 0")
    return {"steps": {"a": count, "b": kept, "all": step("echo <b.sample[*]>> <b.o[*]?>> > o")}}


def publish(size: int) -> dict[str, object]:
    return {"steps": {"a": COPY}, "publish": {"${{ group }}/${{ sample }}.txt": "${{ a.o }}"}}


def chunks(size: int) -> dict[str, object]:
    steps = {"split": SPLIT, "use": step("cat <path>> > o", "n"), "all": step("cat <use.o[*]>> > o")}
    return {"tables": {"parts": {"glob": "${{ split.d }}/s{n}.fq"}}, "steps": steps}


def tables_by_sample(size: int) -> dict[str, object]:
    split = step("printf 'part\\n1\\n' > o", "sample")
    steps = {"split": split, "use": step("echo > o", "sample", "part"), "all": step("cat <use.o[*]>> > o")}
    return {"tables": {"parts": {"file": "${{ split.o }}", "columns": ["part"]}}, "steps": steps}


def shared_folder(size: int) -> dict[str, object]:
    return {"steps": {"a": step("cat <in.d>>/<sample>>.fq > o", "sample", **{"in": {"d": "in"}})}}


def temp_and_skip(size: int) -> dict[str, object]:
    first = step("[[ <sample>> != *7 ]]; cat <file>> > o", "sample", on_failure="skip")
    first["out"] = {"o": {"path": "o", "temp": True}}
    return {"steps": {"a": first, "b": step("cat <a.o>> > o", "sample"), "all": step("cat <b.o[*]>> > o")}}


def after(size: int) -> dict[str, object]:
    return {"steps": {"a": COPY, "b": step("echo > o", "group", after=["a"]), "c": {**COPY, "after": ["b"]}}}


def pairs(size: int) -> dict[str, object]:
    return {"steps": {"a": COPY, "b": step("cat <a.o>> <a.o[sample=control]>> > o", "sample")}}


def undeclared(size: int) -> dict[str, object]:
    first = step("cat <file>>.fai > o; echo > note", "sample")
    return {"steps": {"a": first, "b": step('cat "$(dirname <a.o>>)/note" > o', "sample")}}


def wildcards(size: int) -> dict[str, object]:
    return {"steps": {"a": step("cat <file>>.* > o", "sample")}}


def globbed(size: int) -> dict[str, object]:
    return {"tables": {"samples": {"glob": {"file": "in/{sample}.fq"}}}, "steps": {"a": COPY}}


FEATURES: dict[str, Callable[[int], dict[str, object]]] = {
    one.__name__: one
    for one in (
        *(one_call, many_calls, many_steps, values, publish, chunks, tables_by_sample, shared_folder),
        *(temp_and_skip, after, pairs, undeclared, wildcards, globbed),
    )
}


def write(folder: Path, size: int, pipeline: dict[str, object]) -> None:
    (folder / "in").mkdir(parents=True)
    for name in (f"s{n}.fq{ending}" for n in range(size) for ending in ("", ".fai")):
        (folder / "in" / name).write_text(name)
    rows = "".join(f"s{n},g{n // 10},s{n // 2},in/s{n}.fq\n" for n in range(size))
    (folder / "samples.csv").write_text(f"sample,group,control,file\n{rows}")
    called = {"params": {"given": {"type": "file"}}, "steps": {"a": step("cat <params.given>> > o")}}
    (folder / "called.yaml").write_text(json.dumps(called | {"outputs": {"o": "${{ a.o }}"}}))
    (folder / "p.yaml").write_text(json.dumps(pipeline | {"tables": SAMPLES | pipeline.get("tables", {})}))


def cpu_seconds(folder: Path, words: list[str]) -> float:
    command = ["env", f"CPU_FILE={folder}.cpu", sys.executable, "-c", TIMED_WF, *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(f"{words} failed in {folder}:\n{done.stderr[-2000:]}")
    return float(Path(f"{folder}.cpu").read_text())


def of_feature(name: str, folder: Path, size: int) -> dict[str, float]:
    write(folder, size, FEATURES[name](size))
    # wf lists a folder that has only just changed anew for each task.
    time.sleep(2 * (name == "wildcards"))
    commands = COMMANDS | (KEEPING if name in ("publish", "shared_folder") else {})
    return {label: cpu_seconds(folder, words) for label, words in commands.items()}


def of_history(name: str, folder: Path, size: int) -> dict[str, float]:
    """One run of 20 tasks stands in the history for each unit of size."""
    write(folder, 20, {"steps": {"a": COPY}})
    cpu_seconds(folder, COMMANDS["run"])
    runs = folder / "results/.wf/runs"
    for number in range(2, size + 1):
        shutil.copytree(runs / "1", runs / str(number))
        record = json.loads((runs / "1/run.json").read_text())
        (runs / f"{number}/run.json").write_text(json.dumps(record | {"number": number}))
    commands = COMMANDS | {"history": ["history"], "tasks": KEEPING["tasks"]}
    return {label: cpu_seconds(folder, words) for label, words in commands.items() if label != "run"}


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="wf-growth-") as root:
        for name in sys.argv[1:] or [*FEATURES, "history"]:
            measure = of_history if name == "history" else of_feature
            base, small, large = (measure(name, Path(root, f"{name}{n}"), n) for n in (2, SMALL, LARGE))
            # Less than this is noise.
            growth = {one: (large[one] - base[one]) / max(small[one] - base[one], 0.03) for one in base}
            cells = (f"{one} {large[one] - base[one]:.2f} s, {growth[one]:.0f}x" for one in base)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
