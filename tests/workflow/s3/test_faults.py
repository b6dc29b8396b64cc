"""Pods that end or wait in the ways that take long to bring about, and a run that is killed again and again."""

import random
import re
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

import pytest
from clusters.cloud import SAMTOOLS, control

from harness import eventually

pytestmark = pytest.mark.slow


def test_pods_that_are_ended_from_outside(project, bucket, namespace):
    first = "[ ${{ task.attempt }} = 2 ] ||"
    project.pipeline(f"""
        defaults: {{container: "{SAMTOOLS}"}}
        steps:
          deleted: {{run: sleep 12}}
          deadline: {{run: sleep 600}}
          disk: {{native: --disk 10M, run: head -c 50M /dev/zero > big; sleep 600}}
          crash: {{run: kill -9 $PPID; sleep 600}}
          doubled:
            memory: 60M
            retries: 1
            run: |
              {first} {{ echo 1000 > /proc/$PPID/oom_score_adj; head -c 900M /dev/zero | tail; }}
    """)
    process = project.start(
        "run", "pipeline.yaml", "--json", "--profile", "cloud.yaml", "-o", f"{bucket.url}/results"
    )
    namespace.kubectl("delete", "pod", namespace.running_pod("deleted"), "--wait=false")
    namespace.kubectl(
        "patch", "pod", namespace.running_pod("deadline"), "-p", '{"spec": {"activeDeadlineSeconds": 1}}'
    )
    done = project.finish(process, 1)
    assert {one["task"]: one["kind"] for one in done.json["failures"]} == {
        "deadline": "time",
        "disk": "system",
        "crash": "lost",
    }
    for said in (
        "deleted: .*its pod was deleted",
        "ran out of disk",
        "task container exited with 137",
        "doubled: it ran out of memory",
    ):
        assert re.search(said, done.err), done.err
    namespace.assert_empty()


def test_pods_that_cannot_be_placed_and_jobs_that_a_quota_holds_back(project, bucket, namespace, kubernetes):
    project.write("cloud.yaml", (project.root / "cloud.yaml").read_text() + "grace: 2\n")
    project.pipeline("steps: {huge: {cpus: 999, run: ':'}, gpu: {gpus: 1, run: ':'}}")
    words = "run", "pipeline.yaml", "--json", "--profile", "cloud.yaml", "-o", f"{bucket.url}/results"
    process = project.start(*words)
    status = lambda: project.wf("status", "--json", *words[-2:], status=None).json["waiting"]  # noqa: E731
    eventually(lambda: [one["needs_a_person"] for one in status()] == [True, True])
    assert "Insufficient nvidia.com/gpu" in str(status())
    process.send_signal(signal.SIGINT)
    project.finish(process, 130)
    namespace.assert_empty()

    project.env |= kubernetes.env
    project.edit("cloud.yaml", "  image", f"  namespace: {namespace.name}\n  image")
    assert project.wf(*words, status=1).err.count("no node is large enough") == 2

    namespace.create(
        {"kind": "ResourceQuota", "spec": {"hard": {"count/jobs.batch": "1", "limits.memory": "1Gi"}}}
    )
    project.pipeline("steps: {a: {memory: 9M, run: sleep 1}, b: {memory: 9M, run: sleep 1}, c: {run: ':'}}")
    done = project.wf(*words, status=1)
    assert (
        done.counted("failed") == {"c": 1}
        and "Give the step a `memory`" in done.err
        and "wf waits" in done.err
    )


SOAK = f"""
    tables: {{t: {{values: {{n: [1, 2, 3, 4]}}}}}}
    steps:
      make: {{each: [n], container: "{SAMTOOLS}", out: {{o: {{path: o, temp: true}}}},
              run: "sleep 2; seq ${{{{ n }}}} 2000000 > o"}}
      sum: {{each: [n], out: {{o: o}}, run: "sleep 1; sha256sum < ${{{{ make.o }}}} > o"}}
      tiny: {{each: [n], out: {{o: o}}, run: "sleep 0.3; cut -c1-20 ${{{{ sum.o }}}} > o"}}
      all: {{kind: non-parallel, out: {{o: o}}, run: "cat ${{{{ tiny.o[*] }}}} > o"}}
    publish: {{all: "${{{{ all.o }}}}", "${{{{ n }}}}": "${{{{ sum.o }}}}"}}
"""


def test_30_kills_with_evictions_and_outages_end_in_the_same_bytes(project, bucket, namespace):
    project.pipeline(SOAK)
    project.write("cloud.yaml", (project.root / "cloud.yaml").read_text() + "steps: {tiny: {pack: 4}}\n")
    project.run("--software", "host")
    expected = {path.name: path.read_text() for path in (project.root / "published").iterdir()}
    chance, done, runs = random.Random(1), Counter(), 0
    # Kubernetes makes no pod for a minute after its API server has restarted, so that comes last.
    outages = {4: ("s3.sh", "s3"), 15: ("s3.sh", "s3"), 28: ("kubernetes.sh", "apiserver")}
    while done["kills"] < 30:
        top = f"{bucket.url}/{(runs := runs + 1)}"
        while True:
            process = project.start(
                "run", "pipeline.yaml", "--profile", "cloud.yaml", "-o", f"{top}/r", "--publish", f"{top}/p"
            )
            with suppress(subprocess.TimeoutExpired):
                process.wait(chance.uniform(0.3, 4) if done["kills"] < 30 else 200)
            if process.poll() is None and (outage := outages.pop(done["kills"], None)):
                control(outage[0], "stop", outage[1])
                time.sleep(6)
                control(outage[0], "start", outage[1])
                done[outage[1]] += 1
                time.sleep(5)
            if process.poll() is not None:
                break
            running = [pod for pod in namespace.get("pods") if pod["status"]["phase"] == "Running"]
            if running and chance.random() < 0.4:
                with suppress(AssertionError):
                    namespace.evict(chance.choice(running)["metadata"]["name"])
                    done["evictions"] += 1
            process.kill()
            done["kills"] += project.finish(process, None).status == -9
        project.finish(process)
        assert {name.rpartition("/")[2]: bucket.read(name) for name in bucket.names(f"{runs}/p")} == expected
        made = Counter(
            re.search(r"r/(.*)~", name)[1]
            for name in bucket.names(f"{runs}/r/sum") + bucket.names(f"{runs}/r/tiny")
        )
        done["made twice"] += made.total() - len(made)
        project.wf("verify", "-o", f"{top}/r")
        namespace.assert_empty()
    print(runs, "runs:", dict(done))
    assert runs > 1 and done["evictions"] and not outages and not done["made twice"]
