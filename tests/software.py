"""Real environments, images and modules, as fixtures."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from clusters.fixtures import wrap_programs

from harness import lacking, need_tools

FIFTY = f"tables: {{keys: {{values: {{n: {list(range(50))}}}}}}}"
# A builder that notes each call, and on demand stops once all the files are there.
HELD_BUILDER = """
    echo $$ >> "$SCRATCH/builds"
    "$real" "$@" || exit
    touch "$SCRATCH/linked"
    while [ -e "$SCRATCH/hold" ]; do sleep 0.05; done
"""
FUNCTION = """
    import datetime, importlib.util, multiprocessing, sys
    from pathlib import Path

    import helper
    from steps import Task

    def describe(reads: Path, said: Path, size: int, day: datetime.date, task: Task):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            doubled = pool.apply(helper.double, (size,))
        task.count("reads", 3)
        has_wf = any(map(importlib.util.find_spec, ["msgspec", "blake3"]))
        said.write_text(f"{reads.read_text()} {doubled} {day.year} {task.name} {has_wf} {sys.prefix}")
"""


def install(box, program, as_name=None):
    libraries = re.findall(r"/\S+", subprocess.run(["ldd", program], capture_output=True, text=True).stdout)
    for source, place in [
        (program, f"/bin/{as_name or Path(program).name}"),
        *zip(libraries, libraries, strict=True),
    ]:
        (target := box / place[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """bash and cat, and `only-inside`, which the host lacks."""
    need_tools("apptainer")
    box = tmp_path_factory.mktemp("image") / "box"
    for program, name in [
        ("bash", None),
        ("bash", "sh"),
        ("cat", None),
        ("sleep", None),
        ("cat", "only-inside"),
    ]:
        install(box, shutil.which(program), name)
    subprocess.run(["apptainer", "--silent", "build", f"{box}.sif", box], check=True)
    as_root = ["--no-privs"] if os.geteuid() == 0 else []
    trial = subprocess.run(
        ["apptainer", "exec", *as_root, f"{box}.sif", "bash", "-c", ":"], capture_output=True
    )
    if trial.returncode:
        lacking(f"an Apptainer that can run images here: {trial.stderr.decode()[-200:]}")
    return Path(f"{box}.sif")


@pytest.fixture
def sandbox(project, image):
    box = shutil.copytree(image.with_suffix(""), project.root / "box")
    for folder in ("dev", "proc", "sys", "etc", "tmp", "var/tmp", "usr"):
        (box / folder).mkdir(parents=True, exist_ok=True)
    return box


@pytest.fixture
def conda(project):
    need_tools("micromamba")
    project.env["PATH"] = wrap_programs(project.scratch / "bin", {"micromamba": HELD_BUILDER})
    return lambda: (project.scratch / "builds").read_text().split()


@pytest.fixture
def modules(project):
    """The module lab/1, whose libraries would break wf's own Python."""
    need_tools("modulecmd")
    lab = project.scratch / "lab"
    project.write(lab / "bin/lab-tool", '#!/bin/sh\necho "$PYTHONPATH $LD_LIBRARY_PATH $HOOKED"\n').chmod(
        0o755
    )
    for name in ("msgspec", "blake3", "psutil"):
        project.write(lab / f"python/{name}.py", "raise SystemExit('the wrong library')\n")
    project.write(lab / "hook.sh", 'export HOOKED="yes$NEVER_SET"\nfalse\ntrue\n')
    for version in "12":
        project.write(
            lab / f"files/lab/{version}",
            f"""
            #%Module
            prepend-path PATH {lab}/bin
            setenv PYTHONPATH {lab}/python
            setenv LD_LIBRARY_PATH {lab}/lib
            puts stdout {{source {lab}/hook.sh;}}
            """,
        )
    project.env["MODULEPATH"] = str(lab / "files")
    return lab


def python_step(project, software, *options):
    project.write("code.py", FUNCTION)
    project.write("helper.py", "def double(n):\n    return 2 * n\n")
    project.write("reads.txt", "ACGT")
    project.pipeline(f"""
        steps:
          describe:
            {software}
            python: code.py:describe
            in: {{reads: reads.txt}}
            with: {{size: 1e3, day: 2024-02-29}}
            out: {{said: said}}
    """)
    assert project.run(*options).json["steps"]["describe"]["counters"] == {"reads": 3}
    *said, prefix = project.result("describe/said").split()
    assert said == ["ACGT", "2000", "2024", "describe", "False"]
    return prefix
