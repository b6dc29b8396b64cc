"""What results promise, alike in a folder and in a real S3, with the local scheduler."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import workflow
from harness import eventually

PIPELINE = """
    params: {names: "a b", end: "."}
    tables:
      parts: {file: "${{ list.sheet }}", columns: [name]}
    steps:
      list: {out: {sheet: s.csv}, run: "(echo name; printf '%s\\\\n' $(echo ${{ params.names }})) > s.csv"}
      raw:
        each: [name]
        out: {o: {path: "r 1.txt", temp: true}, d: d/}
        run: mkdir -p d/empty; echo ${{ name }} > 'r 1.txt'; echo 'echo -n x' > d/x.sh; chmod +x d/x.sh
      cooked:
        each: [name]
        out: {o: o.txt}
        run: |
          [ -d ${{ raw.d }}/empty -a ${{ name }} != bad ] || { echo "no good" >&2; exit 1; }
          (${{ raw.d }}/x.sh; cat ${{ raw.o }}) > o.txt
      all: {out: {o: all.txt}, run: "(cat ${{ cooked.o[*] }}; echo ${{ params.end }}) > all.txt"}
    publish: {"each/${{ name }}.txt": "${{ cooked.o }}", all.txt: "${{ all.o }}"}
"""


class Place:
    """Results and a published tree, with the same methods wherever they are."""

    def __init__(self, project, bucket, is_in_s3):
        self.project, self.bucket = project, bucket if is_in_s3 else None
        self.top = bucket.url if is_in_s3 else str(project.root)
        self.options = "-o", f"{self.top}/results"

    def start(self, *words):
        return self.project.start(
            "run", "pipeline.yaml", "--json", *self.options, "--publish", f"{self.top}/published", *words
        )

    def run(self, *words, status=0):
        return self.project.finish(self.start(*words), status)

    def wf(self, *words, status=0):
        return self.project.wf(*words, *self.options, status=status)

    def files(self, folder):
        if self.bucket:
            return sorted(name.removeprefix(f"{folder}/") for name in self.bucket.names(folder))
        top = Path(self.top, folder)
        return sorted(str(path.relative_to(top)) for path in top.rglob("*") if path.is_file())

    def read(self, name):
        return self.bucket.read(name) if self.bucket else Path(self.top, name).read_text()

    def replace(self, name, text):
        if self.bucket:
            self.bucket.write(name, text) if text else self.bucket.delete(name)
        else:
            Path(self.top, name).unlink()
            text and Path(self.top, name).write_text(text)

    def output(self, task, file):
        return self.bucket.one(f"results/{task}~[^/]+/{file}") if self.bucket else f"results/{task}/{file}"


@pytest.fixture(params=["folder", "s3"])
def place(request, project, bucket):
    project.pipeline(PIPELINE)
    return Place(project, bucket, request.param == "s3")


def test_results_are_reused_come_back_and_are_published(place):
    assert place.run().submitted == {"list": 1, "raw": 2, "cooked": 2, "all": 1}
    assert place.read("published/all.txt") == "xa\nxb\n.\n"
    assert not [name for name in place.files("results") if name.endswith("r 1.txt")]
    assert not place.run().submitted
    assert place.run("--set", "names=b c").submitted == {"list": 1, "raw": 1, "cooked": 1, "all": 1}
    assert place.files("published") == ["SHA256SUMS", "all.txt", "each/b.txt", "each/c.txt"]
    assert "nothing to do" in place.wf("plan", "pipeline.yaml").out
    assert not place.run().submitted and place.read("published/all.txt") == "xa\nxb\n.\n"
    place.wf("verify")
    place.wf("clean")
    assert not [name for name in place.files("results") if name.startswith("cooked/c")]
    assert sum(name.endswith("all.txt") for name in place.files("results")) == 1
    assert not place.run().submitted


def test_a_file_that_is_deleted_or_changed_is_made_again_and_yours_is_kept(place):
    place.run()
    place.replace(place.output("cooked/a", "o.txt"), None)
    place.replace(place.output("cooked/b", "o.txt"), "my\n")
    place.replace("published/all.txt", "mine\n")
    assert len(place.wf("verify", "--json", status=1).json["faults"]) >= 3
    done = place.run(status=1)
    assert done.submitted == {"raw": 2, "cooked": 2} and "all.txt" in done.json["errors"][0]
    place.wf("clean")
    assert "my\n" in [
        place.read(f"results/{name}") for name in place.files("results") if name.endswith("o.txt")
    ]
    assert place.read("published/all.txt") == "mine\n"


def test_every_command_works_from_another_machine(place, project, tmp_path, monkeypatch):
    assert "no good" in place.run("--set", "names=a bad", status=1).err
    (other := tmp_path / "other").mkdir()
    project.env["TMPDIR"] = str(other)
    assert "no good" in place.wf("logs", "cooked/bad").out
    assert place.wf("status", "--json").json["steps"]["cooked"]["failed"] == 1
    assert place.wf("resume", "--json", "--set", "names=a").submitted == {"list": 1, "all": 1}
    assert len(place.wf("history", "--json").json) == 2 and len(place.wf("tasks", "--json").json) == 7
    assert place.wf("du", "--json").json["bytes"] > 0
    place.wf("report", "--html", "r.html", "--crate", "crate")
    assert "xa\n.\n" in [path.read_text() for path in project.root.glob("crate/**/all.txt")]
    place.wf("debug", "all", "--run")
    project.edit("pipeline.yaml", "(cat ${{ cooked", "(cat -- ${{ cooked")
    place.wf("accept", "all")
    place.wf("freeze", "cooked")
    project.edit("pipeline.yaml", "no good", "not good")
    assert not place.wf("resume", "--json").submitted
    assert workflow.results(place.options[1]).get("all", "o").read_text() == "xa\n.\n"
    assert not os.listdir(other)


def test_one_run_at_a_time_and_a_kill_loses_nothing_that_was_done(place, project):
    project.edit(
        "pipeline.yaml",
        '"(cat ${{ cooked',
        '"touch $SCRATCH/began; until [ -e $SCRATCH/go ]; do sleep 0.1; done; (cat ${{ cooked',
    )
    for end in ("cancel", "kill"):
        (began := project.scratch / "began").unlink(missing_ok=True)
        first = place.start()
        eventually(began.exists)
        assert "another wf is using" in place.run(status=4).err
        eventually(
            lambda: place.wf("status", "--json", status=None).json["steps"].get("all", {}).get("running")
        )
        if end == "cancel":
            assert "cancelled the run" in place.wf("cancel").err
        else:
            first.send_signal(signal.SIGKILL)
        project.finish(first, 130 if end == "cancel" else -9)
    assert place.wf("status", "--json").json["controller"] == "died"
    (project.scratch / "go").touch()
    assert place.run().submitted == {"all": 1} and place.read("published/all.txt") == "xa\nxb\n.\n"


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_a_store_is_shared_wherever_it_and_the_results_are(place, project, bucket, store):
    project.write("site.yaml", f"store: {bucket.url if store == 's3' else project.scratch}/store")
    project.pipeline("""
        steps:
          index: {kind: generator, out: {d: d/}, run: "mkdir d; echo $RANDOM$RANDOM > d/i"}
          use: {out: {o: o}, run: "cat ${{ index.d }}/i > o"}
        publish: {o: "${{ use.o }}"}
    """)
    place.run("--profile", "site.yaml")
    made, place.options = place.read("published/o"), ("-o", f"{place.top}/second")
    assert place.run("--profile", "site.yaml").submitted == {"use": 1} and place.read("published/o") == made
    if store == "s3":
        bucket.delete(*bucket.names("store"))
    else:
        shutil.rmtree(project.scratch / "store")
    place.run("--force", "use")
    assert place.read("published/o") == made
