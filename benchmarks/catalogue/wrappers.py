"""Runs Snakemake wrappers' own tests under Snakemake and under wf, with the tools on PATH, and counts the jobs that pass.

    wrappers.py CHECKOUT SNAKEMAKE [PATTERN...]

CHECKOUT is of github.com/snakemake/snakemake-wrappers, and is left as it is. SNAKEMAKE is the program. A PATTERN is a
glob for wrappers' names. Snakemake runs each test, and notes what it gives to each job. Each job then runs as a wf step
on the same inputs. It passes if it succeeds and writes every output; the outputs are also compared with Snakemake's.
"""

import ast
import fnmatch
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_WF = str(Path(sys.executable).with_name("wf"))
DEFAULT = (
    "bio/bamtools/* bio/bcftools/* bio/bedtools/* bio/bgzip bio/bowtie2/* bio/bwa/* bio/cutadapt/* bio/deseq2/* bio/fastp "
    "bio/fastqc bio/hisat2/* bio/kallisto/* bio/minimap2/* bio/mosdepth bio/salmon/* bio/sambamba/* bio/samtools/* "
    "bio/seqkit bio/seqtk bio/sickle/* bio/subread/* bio/tabix/* bio/vcftools/* bio/gffread "
    "bio/dada2/* bio/tximport"
)
# Runs before Snakemake. It notes each wrapper's job as that starts, and again if it succeeds.
_RECORDER = """
import json, os, snakemake.cli, snakemake.workflow
real = snakemake.workflow.wrapper
def named(items):
    return [[name, list(one) if isinstance(one, list) else one] for name, one in items._allitems()]
def wrapper(path, input, output, params, wildcards, threads, resources, log, *rest, **more):
    job = {"wrapper": path.partition("/")[2], "input": named(input), "output": named(output), "params": named(params),
           "wildcards": dict(wildcards), "threads": threads, "mem_mb": resources.get("mem_mb"), "passed": False}
    try:
        real(path, input, output, params, wildcards, threads, resources, log, *rest, **more)
        job["passed"] = all(map(os.path.exists, output))
    finally:
        with open(os.environ["JOBS"], "a") as file:
            print(json.dumps(job, default=str), file=file)
snakemake.workflow.wrapper = wrapper
snakemake.cli.main()
"""


@dataclass
class Verdict:
    wrapper: str
    is_r: bool
    under_snakemake: bool
    under_wf: bool
    outputs: int = 0
    equal: int = 0


def tests_in(checkout: Path, patterns: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the folder and Snakemake's arguments for each call of `run` in the repository's tests."""
    for node in ast.walk(ast.parse((checkout / "test_wrappers.py").read_text())):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "run" and node.args:
            try:
                name, *command = map(ast.literal_eval, node.args[:2])
            except ValueError:
                continue
            if any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
                yield name, command[0][1:] if command else []


def record(
    checkout: Path, snakemake: Path, name: str, words: list[str], folder: Path
) -> list[dict[str, Any]]:
    shutil.copytree(checkout / name / "test", folder / "test", ignore_dangling_symlinks=True)
    (folder / "master").symlink_to(checkout)
    options = [
        "--cores",
        "1",
        "--force-use-threads",
        "--keep-going",
        "--notemp",
        "--wrapper-prefix",
        f"file://{folder}/",
    ]
    subprocess.run(
        [snakemake.with_name("python"), "-c", _RECORDER, *words, "--force", *options],
        cwd=folder / "test",
        env=os.environ
        | {"JOBS": str(jobs := folder / "jobs"), "PATH": f"{snakemake.parent}:{os.environ['PATH']}"},
        capture_output=True,
        timeout=900,
    )
    return [*map(json.loads, jobs.read_text().splitlines())] if jobs.exists() else []


def step_for(job: dict[str, Any], test: Path) -> dict[str, Any]:
    """Return the step that a user would write. A file that a param names becomes an input, named by a placeholder."""

    def entries(key: str) -> dict[str, Any]:
        return {name or f"_{place}": one for place, (name, one) in enumerate(job[key]) if one != []}

    def slashed(one: Any) -> Any:
        return [*map(slashed, one)] if isinstance(one, list) else one + "/" * (test / one).is_dir()

    inputs, outputs = (
        {name: slashed(one) for name, one in entries(key).items()} for key in ("input", "output")
    )

    def placed(found: re.Match[str]) -> str:
        is_input = found[0] and os.path.isfile(test / found[0]) and found[0] not in json.dumps(outputs)
        return (
            "${{ file." + str(files.setdefault(found[0], f"f{len(files)}")) + " }}" if is_input else found[0]
        )

    files: dict[str, str] = {}
    values = {
        name: re.sub(r"[\w./-]+", placed, one) if isinstance(one, str) else one
        for name, one in entries("params").items()
    }
    step = {
        "use": f"wrapper:{job['wrapper']}",
        "in": inputs,
        "out": outputs,
        "with": values,
        "cpus": job["threads"],
    }
    step |= {"each": list(job["wildcards"])} if job["wildcards"] else {}
    step |= {"memory": f"{job['mem_mb']}M"} if isinstance(job["mem_mb"], int) else {}
    text = json.dumps(step).replace("${{ file.", "${{ params.")
    return {
        "params": {param: {"type": "file", "default": path} for path, param in files.items()},
        "tables": {"keys": {"values": {name: [cell] for name, cell in job["wildcards"].items()}}}
        if job["wildcards"]
        else {},
        "steps": {"job": json.loads(text)},
    }


def content(path: Path) -> bytes:
    """Return what is compared of a file: without compression, and without the header lines that hold commands."""
    if path.suffix in (".bam", ".cram", ".sam", ".bcf"):
        viewer = ["bcftools", "view", "-H"] if path.suffix == ".bcf" else ["samtools", "view"]
        return subprocess.run([*viewer, path], capture_output=True).stdout
    data = gzip.decompress(data) if (data := path.read_bytes()).startswith(b"\x1f\x8b") else data
    return b"".join(line for line in data.splitlines(True) if not line.startswith(b"#"))


def replay(checkout: Path, job: dict[str, Any], test: Path, results: Path) -> Verdict:
    # The test's folder holds Snakemake's outputs, which a wrapper must not find beside its inputs.
    paths = [path for _, one in job["output"] for path in (one if isinstance(one, list) else [one])]
    project = shutil.copytree(
        test, results.with_suffix(".project"), ignore=shutil.ignore_patterns(".snakemake")
    )
    pipeline = {"wrappers": {"source": str(checkout)}} | step_for(job, test)
    for path in (project / path for path in paths):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    (project / "job.yaml").write_text(
        json.dumps({key: one for key, one in pipeline.items() if one}, indent=1)
    )
    words = [_WF, "run", "job.yaml", "--software", "host", "-o", str(results)]
    done = subprocess.run(words, cwd=project, capture_output=True, text=True, timeout=900)
    verdict = Verdict(
        job["wrapper"], (checkout / job["wrapper"] / "wrapper.R").exists(), job["passed"], not done.returncode
    )
    if job["passed"] and done.returncode:
        print(
            f"wf fails {job['wrapper']} for {paths}:\n{textwrap.indent(done.stderr[-1500:], '    ')}",
            flush=True,
        )
    elif job["passed"]:
        folder = next(results.glob("job" + "/*" * len(job["wildcards"])))
        for path in (path for path in paths if (test / path).is_file()):
            verdict.outputs += 1
            verdict.equal += (is_equal := content(test / path) == content(folder / path))
            print("" if is_equal else f"{job['wrapper']}: {path} differs\n", end="", flush=True)
    return verdict


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    checkout, snakemake = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).absolute()
    seen: set[str] = set()

    def run(test: tuple[str, list[str]]) -> list[Verdict]:
        with tempfile.TemporaryDirectory(prefix="wf-wrappers-") as made:
            folder, verdicts = Path(made), []
            for number, job in enumerate(record(checkout, snakemake, *test, folder)):
                if (text := json.dumps(job)) not in seen:
                    seen.add(text)
                    verdicts.append(replay(checkout, job, folder / "test", folder / f"results{number}"))
            return verdicts

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = [
            one for some in pool.map(run, tests_in(checkout, sys.argv[3:] or DEFAULT.split())) for one in some
        ]
    print(f"{len(verdicts)} jobs of {len({one.wrapper for one in verdicts})} wrappers")
    for engine, passed in (
        ("Snakemake", [one for one in verdicts if one.under_snakemake]),
        ("wf", [one for one in verdicts if one.under_wf]),
    ):
        names = {one.wrapper for one in passed}
        print(
            f"{engine}: {len(passed)} jobs of {len(names)} wrappers pass, {sum(one.is_r for one in passed)} of them in R"
        )
    print(
        f"{sum(one.equal for one in verdicts)} of {sum(one.outputs for one in verdicts)} output files equal Snakemake's"
    )


if __name__ == "__main__":
    main()
