"""What is particular to results in S3."""

import signal
import socket
import subprocess

import pytest
from clusters.cloud import Bucket

from harness import WF, eventually
from steps.s3.client import S3

ONE = "steps: {a: {out: {o: o}, run: echo $RANDOM$RANDOM > o}, b: {out: {o: o}, run: 'cat ${{ a.o }} > o'}}"


def test_a_controller_that_another_took_over_from_commits_and_publishes_nothing(project, bucket, run):
    project.pipeline("""
        steps:
          a:
            out: {o: o}
            run: touch "$SCRATCH/began"; until [ -e "$SCRATCH/go" ]; do sleep 0.1; done; cat /proc/sys/kernel/hostname > o
        publish: {o: "${{ a.o }}"}
    """)
    words = ["-o", f"{bucket.url}/results", "--publish", f"{bucket.url}/published"]
    first = project.start("run", "pipeline.yaml", *words)
    eventually((project.scratch / "began").exists)
    first.send_signal(signal.SIGSTOP)
    (project.scratch / "go").touch()
    (other := project.scratch / "other").mkdir()
    elsewhere = [
        "unshare",
        "--uts",
        "sh",
        "-c",
        'hostname elsewhere; exec "$@"',
        "sh",
        WF,
        "run",
        "pipeline.yaml",
        *words,
    ]
    second = subprocess.run(
        elsewhere, cwd=project.root, env=project.env | {"TMPDIR": str(other)}, capture_output=True, text=True
    )
    assert second.returncode == 0 and f"sign of life from the run on {socket.gethostname()}" in second.stderr
    head = bucket.read("results/.wf/head")
    first.send_signal(signal.SIGCONT)
    assert "another run has taken these results over" in project.finish(first, 1).err
    assert bucket.read("results/.wf/head") == head and bucket.read("published/o") == "elsewhere\n"
    assert not run().submitted


def test_a_copy_with_other_etags_is_reused_and_an_orphan_is_no_result(project, bucket, run):
    project.pipeline(ONE.replace("echo $RANDOM$RANDOM", "head -c 9M /dev/urandom"))
    run()
    copy = Bucket()
    for name in bucket.names():
        copy.write(name, bucket.s3.read(f"{bucket.url}/{name}")[0])
    data = bucket.one("results/a~.*")
    assert bucket.s3.stat(f"{bucket.url}/{data}").etag != copy.s3.stat(f"{copy.url}/{data}").etag
    bucket.delete(*bucket.names())
    yours = ["results/notes.txt", "results/pilot/a~1-abcdef-1/o", copy.one("results/b~.*") + ".notes"]
    for name in (data.replace("-1/", "-9/"), *yours):
        copy.write(name, "half")
    assert project.run("-o", f"{copy.url}/results", "--force", "b").submitted == {"b": 1}
    assert "1 object of attempts" in project.wf("clean", "-o", f"{copy.url}/results").out
    assert copy.one("results/a~.*") == data and set(yours) < set(copy.names())
    copy.delete(*copy.names())


def test_a_resume_of_1000_tasks_makes_under_50_requests(project, bucket, run, monkeypatch):
    import workflow

    for number in range(1000):
        bucket.write(f"in/s{number}/reads.txt", str(number))
    project.pipeline(f"""
        tables: {{t: {{glob: "{bucket.url}/in/{{s}}/reads.txt"}}}}
        steps: {{a: {{each: [s], out: {{o: o}}, run: "cat ${{{{ path }}}} > o"}}}}
    """)
    run()
    asked, ask = [], S3._ask
    monkeypatch.setattr(S3, "_ask", lambda *given: asked.append(given[1]) or ask(*given))
    report = workflow.run(workflow.load(project.root / "pipeline.yaml"), results=f"{bucket.url}/results")
    print(len(asked), "requests")
    assert report.totals["reused"] == 1000 and len(asked) < 50


def test_a_task_on_this_host_never_succeeds_on_a_placeholder(project, run):
    project.pipeline(ONE)
    run()
    project.pipeline(ONE[:-1] + ", c: {after: [a], run: 'cat $WF_ATTEMPT/../../../../a/o || true'}}")
    assert "is fetched from S3 only if it is declared" in run(status=1).err
    project.edit(
        "pipeline.yaml",
        "|| true'}",
        "|| true; sleep 2'}, s: {run: sleep 0.5}, d: {after: [s], run: 'cat ${{ a.o }}'}",
    )
    assert run("-j2", status=1).counted("failed") == {"c": 1}
    project.pipeline(ONE[:-1] + ", c: {after: [a], out: {o: o}, run: 'ln -s $WF_ATTEMPT/../../../../a/o o'}}")
    assert "link to a file that was not declared" in run(status=1).err


def test_an_untracked_file_counts_by_content_and_a_hook_finds_the_results_free(project, run):
    project.write("site.yaml", f"on_end: {WF} clean -o $WF_RESULTS")
    project.pipeline(
        ONE.replace("> o}", "| tee x.log > o}").replace("cat ${{ a.o }}", "cat $(dirname ${{ a.o }})/x.log")
    )
    assert "warning" not in run("--profile", "site.yaml").err
    assert not run().submitted


def test_a_working_copy_that_loses_its_journal_saves_nothing(project, run):
    project.pipeline(ONE)
    run()
    project.pipeline(ONE[:-1] + ", c: {run: 'rm $WF_ATTEMPT/../../../journal.jsonl'}}")
    assert "journal.jsonl was deleted" in run(status=1).err
    project.pipeline(ONE)
    assert not run().submitted


@pytest.mark.parametrize(
    ("address", "variables", "said"),
    [
        ("s3://wf-test", {}, "s3://BUCKET/PREFIX"),
        ("gs://wf-test/a", {}, "s3://BUCKET/PREFIX"),
        ("s3://no-such-bucket/a", {}, "no such bucket"),
        ("{}", {}, "not a results folder of wf's"),
        ("{}/a", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "S3 refuses access (SignatureDoesNotMatch)"),
    ],
)
def test_a_wrong_address_or_key_is_named(project, bucket, address, variables, said):
    project.pipeline(ONE)
    bucket.write("mine", "mine")
    project.env |= variables
    assert said in project.run("-o", address.format(bucket.url), status=2).err
    assert bucket.names() == ["mine"]
