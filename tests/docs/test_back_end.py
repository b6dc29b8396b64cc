"""The back end that the manual builds, installed as a plug-in; and plug-ins with something wrong."""

import re
import subprocess
import sys

import pytest

from harness import REPOSITORY, need_tools

PAGE = (REPOSITORY / "docs/development/back-ends.md").read_text()
FILES = dict(re.findall(r"^`([\w.]+)`:\n\n```\w+\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL))
PIPELINE = "steps: {a: {out: {t: t}, run: 'echo ${TS_SOCKET##*/} > t'}}"


@pytest.mark.full
def test_it_is_short_installs_passes_the_contract_and_brings_its_settings(project, tmp_path_factory):
    need_tools("tsp")
    assert sum(text.count("\n") for text in FILES.values()) < 150
    for name, text in FILES.items():
        project.write(f"package/{name}", text)
    install = [
        "pip",
        "install",
        "--quiet",
        "--no-build-isolation",
        "--target",
        project.scratch / "site",
        "./package",
    ]
    subprocess.run([sys.executable, "-m", *install], cwd=project.root, check=True)
    project.env["PYTHONPATH"] = str(project.scratch / "site")
    # A socket's path must be short.
    short = tmp_path_factory.mktemp("s")
    words = [sys.executable, "-m", "pytest", "-q", f"--basetemp={short}/t", "package/test_spooler.py"]
    done = subprocess.run(words, cwd=project.root, env=project.env, capture_output=True, text=True)
    assert re.search(r"^\d+ passed in", done.stdout, re.MULTILINE), done.stdout

    project.pipeline(PIPELINE)
    (short / "site.yaml").write_text("{scheduler: spooler, spooler: {socket: queue.socket}}")
    try:
        project.run("--profile", str(short / "site.yaml"))
        assert project.result("a/t") == "queue.socket\n" and (short / "queue.socket").exists()
    finally:
        subprocess.run(["tsp", "-K"], env={"TS_SOCKET": str(short / "queue.socket")})
    assert "socket" in project.wf("schema", "profile").json["properties"]["spooler"]["properties"]
    project.write("site.yaml", "spooler: {sokcet: x}")
    assert 'did you mean "socket"' in project.run("--profile", "site.yaml", status=2).err


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import absent", "cannot be loaded (ModuleNotFoundError"),
        ("Mine = 3", "is mine:Mine, which is no Backend"),
        (
            "from schedulers.backends.base import Backend\nclass Mine(Backend): ...",
            "lacks cancel, list, submit",
        ),
    ],
)
def test_a_broken_plug_in_is_named_and_harms_no_other_run(project, code, said):
    project.write("site/mine.py", code)
    project.write("site/wf_mine-1.dist-info/METADATA", "Name: wf-mine\nVersion: 1\n")
    project.write("site/wf_mine-1.dist-info/entry_points.txt", "[wf.backends]\nmine = mine:Mine\n")
    project.env["PYTHONPATH"] = str(project.root / "site")
    project.pipeline("steps: {a: {run: 'true'}}")
    err = project.run("--scheduler", "mine", status=2).err
    assert said in err and "reinstall or upgrade wf-mine" in err
    project.write("site.yaml", "slurm: {account: lab}")
    project.run("--profile", "site.yaml")
    assert "mine" in project.wf("schema", "profile").json["properties"]
