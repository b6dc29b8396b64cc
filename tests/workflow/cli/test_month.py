"""A sequencing core's month on Grid Engine, with two operators who are real users of this machine."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pytest
from clusters.fixtures import gridengine, locked  # noqa: F401
from packaging.requirements import Requirement

from harness import REPOSITORY, Project, eventually, lacking, need_tools

GROUP, ANN, BOB = "wf-test-core", "wf-test-ann", "wf-test-bob"
PYTHON = f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}"

PIPELINE = """
tables:
  lanes: {glob: "raw/{cell}/{sample}.fq.gz"}
  samples: {file: samples.csv}
steps:
  align:
    each: [sample, cell]
    on_failure: skip
    out: {bam: lane.bam}
    run: |
      echo align ${{ sample }} ${{ cell }} >> "$SCRATCH/ran"
      while [[ -e $SCRATCH/hold ]]; do sleep 0.1; done
      gzip -dc ${{ path }} > ${{ out.bam }}
  merge:
    each: [sample]
    out: {bam: sample.bam}
    run: echo merge ${{ sample }} >> "$SCRATCH/ran"; cat ${{ align.bam[*] }} > ${{ out.bam }}
  summary:
    out: {text: all.txt}
    kind: non-parallel
    run: cat ${{ merge.bam[*] }} > ${{ out.text }}
publish:
  "${{ project }}/${{ sample }}.bam": ${{ merge.bam }}
"""


def install_for_all(folder):
    """A copy of wf on the system's Python. The one under test may lie in a home that others cannot enter."""
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", folder], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    names = ["wf-engine", "drmaa"]
    for name in names:
        found = metadata.distribution(name)
        needs = map(Requirement, found.requires or ())
        names += {one.name for one in needs if not one.marker or one.marker.evaluate({"extra": ""})} - {
            *names
        }
        for top in {file.parts[0] for file in found.files if file.parts[0] != ".." and file.suffix != ".pth"}:
            source = Path(found.locate_file(top))
            shutil.copytree(source, packages / top, dirs_exist_ok=True) if source.is_dir() else shutil.copy(
                source, packages
            )
    for package in ("workflow", "schedulers", "steps"):
        shutil.copytree(REPOSITORY / package, packages / package, dirs_exist_ok=True)
    return [folder / "bin/python", "-c", "from workflow.cli import main; main()"]


class Core(Project):
    """A project in the group's folder. `wf` runs as `user`, with the usual umask."""

    def __init__(self, top, cluster):
        super().__init__(top / "project", top / "scratch")
        self.words, self.user = install_for_all(top / "venv"), ANN
        self.env = {"PATH": "/usr/bin:/bin", "SCRATCH": str(self.scratch), "LANG": "C.UTF-8", **cluster.env}
        for path in (self.root, self.scratch, self.write(self.scratch / "ran", "")):
            shutil.chown(path, group=GROUP)
            path.chmod(0o2775 if path.is_dir() else 0o664)

    def start(self, *words):
        become = ["setpriv", "--reuid", self.user, "--regid", self.user, "--init-groups"]
        env = self.env | {"USER": self.user, "LOGNAME": self.user, "HOME": f"/home/{self.user}"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        self.started.append(
            subprocess.Popen(
                [*become, *self.words, *words], cwd=self.root, env=env, umask=0o022, text=True, **pipes
            )
        )
        return self.started[-1]

    def sequence(self, cell, *samples):
        for sample in samples:
            self.write(f"raw/{cell}/{sample}.fq.gz", gzip.compress(f"{sample}-{cell}\n".encode()))

    @property
    def ran(self):
        return sorted((self.scratch / "ran").read_text().splitlines())


@pytest.fixture
def core(gridengine):  # noqa: F811
    need_tools("setpriv", "useradd")
    if os.geteuid() or not os.path.exists(PYTHON):
        lacking(f"root and {PYTHON}, to act as two users")
    with locked("wf-test-users"), tempfile.TemporaryDirectory() as top:
        os.chmod(top, 0o755)
        subprocess.run(["groupadd", "--force", GROUP], check=True)
        try:
            for user in (ANN, BOB):
                subprocess.run(["userdel", "--force", user], capture_output=True)
                subprocess.run(
                    ["useradd", "--no-create-home", "--user-group", "--groups", GROUP, user], check=True
                )
            yield (core := Core(Path(top), gridengine))
        finally:
            gridengine.command("qdel", "-u", f"{ANN},{BOB}", check=False)
            for user in (ANN, BOB):
                subprocess.run(["userdel", "--force", user], capture_output=True)
            subprocess.run(["groupdel", GROUP], check=True)
        core.close()


def test_nothing_is_lost_wrong_or_run_twice(core):
    core.pipeline(PIPELINE)
    core.write("site.yaml", "scheduler: drmaa\non_end: echo $USER $WF_STATE >> $SCRATCH/told-$USER\n")
    core.write("samples.csv", "sample,project\na,Smith\nb,Smith\nc,Jones\n")

    # Two projects on one flow cell, and then a top-up in which one lane is corrupt.
    core.sequence("one", "a", "b", "c")
    core.run("--profile", "site.yaml")
    core.sequence("two", "a")
    core.write("raw/two/c.fq.gz", "not gzip")
    assert core.wf("resume", "--json", status=3).json["skipped"] == {"align/c/two": "align/c/two"}

    # The lane is mended, and Ann's controller dies while its job runs. Bob takes over.
    core.sequence("two", "c")
    (core.scratch / "hold").touch()
    run = core.start("resume")
    eventually(lambda: core.ran.count("align c two") == 2)
    core.user = BOB
    assert core.run(status=4).json["state"] == "busy"
    run.kill()
    core.finish(run, -signal.SIGKILL)
    assert f"{ANN}'s last run had --profile site.yaml" in core.run(status=2).err
    run = core.start("resume", "--json")
    eventually(
        lambda: (
            core.wf("status", "--json").json["user"] == BOB
            and core.wf("status", "--json").json["totals"]["running"]
        )
    )
    (core.scratch / "hold").unlink()
    assert "adopting its job" in core.finish(run).err

    # Smith's are delivered, and their reads go to tape. Jones gets one more lane.
    core.wf("verify")
    archived = core.wf("freeze", "--where", "project == 'Smith'").out.split()
    assert sorted(archived) == ["raw/one/a.fq.gz", "raw/one/b.fq.gz", "raw/two/a.fq.gz"]
    for path in archived:
        (core.root / path).unlink()
    core.sequence("three", "c")
    core.user = ANN
    core.wf("resume")
    assert "an attempt at align/c/two" in core.wf("clean").out
    core.wf("verify")
    assert core.wf("resume", "--json").submitted == {}

    assert core.result("summary/all.txt").split() == ["a-one", "a-two", "b-one", "c-one", "c-three", "c-two"]
    assert (core.root / "published/Smith/a.bam").read_text() == "a-one\na-two\n"
    lanes = ["a one", "a two", "b one", "c one", "c three", "c two", "c two"]
    assert core.ran == [*(f"align {lane}" for lane in lanes), *(f"merge {sample}" for sample in "aabccc")]
    bill = json.loads(core.wf("tasks", "--by", "project", "--json").out)
    assert {line["project"]: (line["attempts"], line["failed"]) for line in bill} == {
        "Smith": (6, 0),
        "Jones": (7, 1),
        None: (4, 0),
    }
    assert all(line["job_id"] for line in core.wf("tasks", "align", "--json").json)
    runs = [(run["user"], run["state"]) for run in core.wf("history", "--json").json["runs"]]
    assert runs == [
        (ANN, "succeeded"),
        (ANN, "partial"),
        (ANN, "died"),
        (BOB, "succeeded"),
        *[(ANN, "succeeded")] * 2,
    ]
    assert (core.scratch / f"told-{BOB}").read_text() == f"{BOB} succeeded\n"
