"""Runs public WDL test suites under wf and under miniwdl's own runtime, both on this host, and counts what passes.

    wdl.py conformance CHECKOUT         of github.com/DataBiosphere/wdl-conformance-tests, judged by its own code
    wdl.py examples CHECKOUT REVISION   of github.com/openwdl/wdl: the examples in that revision's SPEC.md

A case whose inputs are at an address is not run, and counts as failed. The checkout is left as it is.
"""

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

_WF = str(Path(sys.executable).with_name("wf"))
_MINIWDL = [sys.executable, str(Path(__file__).parents[1] / "miniwdl_on_host.py")]
Outputs = dict[str, Any]


@dataclass
class Case:
    """`judge` is given the outputs, or None if the run failed, and returns what is wrong with that."""

    name: str
    file: Path
    inputs: Path
    folder: Path
    judge: Callable[[Outputs | None], str]
    task: str = ""


def under_wf(case: Case, work: str) -> tuple[Outputs | None, str]:
    named = f"{case.file}#{case.task}".removesuffix("#")
    words = [_WF, "run", named, "--params", str(case.inputs), "--software", "host", "-o", work]
    done = subprocess.run(words, cwd=case.folder, capture_output=True, text=True, timeout=300)
    if "Traceback (most recent call last)" in done.stderr and "workflow/cli" in done.stderr:
        raise RuntimeError(f"wf crashed on {case.name}:\n{done.stderr}")
    return None if done.returncode else json.loads(Path(work, "outputs.json").read_text()), done.stderr


def under_miniwdl(case: Case, work: str) -> tuple[Outputs | None, str]:
    words = [
        *_MINIWDL,
        "run",
        str(case.file),
        "-i",
        str(case.inputs),
        "-d",
        work,
        *(["--task", case.task] * bool(case.task)),
    ]
    done = subprocess.run(words, cwd=case.folder, capture_output=True, text=True, timeout=300)
    return None if done.returncode else json.loads(done.stdout)["outputs"], done.stderr


def conformance(checkout: Path, scratch: Path) -> Iterator[Case]:
    suite = shutil.copytree(checkout, scratch / "suite", ignore=shutil.ignore_patterns(".git"))
    os.chdir(suite)
    sys.path.insert(0, str(suite))
    import lib
    import run

    runner = run.WDLConformanceTestRunner("conformance.yaml")

    def judge(test: dict[str, Any], outputs: Outputs | None) -> str:
        with tempfile.NamedTemporaryFile("w") as file:
            print(json.dumps({"outputs": outputs or {}}), file=file, flush=True)
            verdict = runner.run_verify(test, file.name, int(outputs is None))
        failed = "it failed" if outputs is None and not test.get("fail") else ""
        return failed or ("" if verdict["status"] == "SUCCEEDED" else verdict["reason"])

    for test in runner.tests:
        folder, given = suite / test["inputs"]["dir"], test["inputs"]
        for version in test["versions"]:
            file = Path(lib.get_wdl_file(str(folder / given["wdl"]), str(folder), version)).absolute()
            yield Case(f"{test['id']} ({version})", file, folder / given["json"], suite, partial(judge, test))


def examples(checkout: Path, revision: str, scratch: Path) -> Iterator[Case]:
    def git(*words: str) -> str:
        return subprocess.run(
            ["git", "-C", checkout, *words], capture_output=True, text=True, check=True
        ).stdout

    def block(after: str, text: str) -> Any:
        found = re.search(rf"{after}:\s*```json(.*?)```", text, re.DOTALL)
        return json.loads(found[1]) if found else {}

    for path in git("ls-tree", "-r", "--name-only", revision, "tests/data").splitlines():
        (scratch / os.path.basename(path)).write_text(git("show", f"{revision}:{path}"))
    text = git("show", f"{revision}:SPEC.md")
    for name, source, rest in re.findall(
        r"Example: (\w+)\.wdl\s*```wdl\n(.*?)```(.*?)</details>", text, re.DOTALL
    ):
        (file := scratch / f"{name}.wdl").write_text(textwrap.dedent(source))
        try:
            inputs, expected, config = (
                block(one, rest) for one in ("Example input", "Example output", "Test config")
            )
        except json.JSONDecodeError:
            inputs, expected, config = {}, {"the example's JSON is invalid": None}, {}
        (given := scratch / f"{name}.inputs.json").write_text(json.dumps(inputs))
        config.setdefault("fail", name.endswith(("_fail", "_fail_task")))
        tasks = re.findall(r"^\s*task (\w+)", source, re.MULTILINE)
        task = (
            config.get("target", name.removesuffix("_task"))
            if not re.search(r"^\s*workflow ", source, re.MULTILINE)
            else ""
        )
        yield Case(
            name,
            file,
            given,
            scratch,
            partial(_judge_example, expected, config),
            task if task in tasks else "",
        )


def _judge_example(expected: Outputs, config: dict[str, Any], outputs: Outputs | None) -> str:
    if outputs is None or config["fail"]:
        return (
            ""
            if (outputs is None) == config["fail"]
            else "it failed"
            if outputs is None
            else "it did not fail"
        )
    excluded = config.get("exclude_output", [])
    excluded = [excluded] if isinstance(excluded, str) else excluded
    wrong = [
        f"{name} is {outputs.get(name, 'missing')!r}, not {value!r}"
        for name, value in expected.items()
        if name.rpartition(".")[2] not in excluded and not (name in outputs and _same(value, outputs[name]))
    ]
    return "; ".join(wrong)


def _same(expected: Any, found: Any) -> bool:
    """Compare as JSON, but a file by its name."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return expected.keys() == found.keys() and all(
            _same(one, found[key]) for key, one in expected.items()
        )
    if isinstance(expected, list) and isinstance(found, list):
        return len(expected) == len(found) and all(map(_same, expected, found))
    if (
        isinstance(expected, str)
        and isinstance(found, str)
        and found.startswith("/")
        and os.path.exists(found)
    ):
        return os.path.basename(expected) == os.path.basename(found)
    if type(expected) is float and type(found) is float:
        return math.isclose(expected, found)
    return bool(expected == found)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=["conformance", "examples"])
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("revision", nargs="?", default="HEAD")
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases to run")
    parser.add_argument("--no-miniwdl", action="store_true")
    arguments = parser.parse_args()
    engines = {"wf": under_wf} | ({} if arguments.no_miniwdl else {"miniwdl": under_miniwdl})
    with tempfile.TemporaryDirectory(prefix="wf-wdl-") as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        (scratch := Path(folder, "cases")).mkdir()
        if arguments.suite == "conformance":
            found = list(conformance(arguments.checkout, scratch))
        else:
            found = list(examples(arguments.checkout, arguments.revision, scratch))
        cases = [case for case in found if re.search(arguments.only, case.name)]

        def attempt(engine: str, case: Case) -> bool:
            if "://" in case.inputs.read_text():
                wrong, said = "not run: an input is at an address", ""
            else:
                outputs, said = engines[engine](case, tempfile.mkdtemp(dir=folder))
                wrong = case.judge(outputs)
            if wrong:
                print(f"{engine} fails {case.name}: {wrong}", flush=True)
                if engine == "wf" and wrong == "it failed":
                    print(textwrap.indent(said[-1200:], "    "), flush=True)
            return not wrong

        passed = {engine: list(pool.map(partial(attempt, engine), cases)) for engine in engines}
    for engine, verdicts in passed.items():
        print(f"{engine}: {sum(verdicts)} of {len(cases)} pass")
    behind = [
        case.name
        for case, *verdicts in zip(cases, *passed.values(), strict=True)
        if verdicts == [False, True]
    ]
    print(f"Only miniwdl passes: {', '.join(behind) or 'none'}" if len(engines) > 1 else "")


if __name__ == "__main__":
    main()
