"""Pipelines on the real Kubernetes with their results in the real S3, as a user with the manual's Role."""

import json
import re
import shutil
import signal

import pytest
from clusters.cloud import BUSYBOX, SAMTOOLS

from harness import REPOSITORY, eventually, need_data


@pytest.fixture
def cloud(bucket, namespace):
    """The options for a run there."""
    return "--profile", "cloud.yaml", "-o", f"{bucket.url}/results"


def move_to_an_empty_machine(project, tmp_path):
    (other := tmp_path / "other").mkdir()
    project.root = shutil.move(project.root, other / "project")
    project.env["TMPDIR"] = str(other)


def failures_of(done):
    return {one["task"]: f"{one['kind']}: {one['message']}" for one in done.json["failures"]}


def test_every_kind_of_step_and_input_and_nothing_is_left_or_leaked(
    project, bucket, namespace, cloud, tmp_path
):
    (
        project.write("data/g.fa", "G"),
        project.write("data/g.fa.fai", "I"),
        project.write("data/s.sh", "printf %s ${MINE-}"),
    )
    project.write("code.py", "def shout(text, o):\n    o.write_text(text.read_text().upper())\n")
    project.write(
        "t.wdl",
        "version 1.1\ntask t { input { File f } command { cat ~{f} } output { String s = read_string(stdout()) } }",
    )
    project.env |= {"TOKEN": "hush-hush", "MINE": "m"}
    project.pipeline(f"""
        steps:
          first:
            kind: generator
            container: {SAMTOOLS}
            in: {{g: data/g.fa, reads: "{bucket.write("in/r.fq", "r")}"}}
            secrets: [TOKEN]
            out: {{o: o.bam, d: d/}}
            run: |
              env; ! type python3; mkdir d; echo "$PWD/o.bam" > d/where; printf i > o.bam.bai
              (cat ${{{{ in.g }}}}* ${{{{ in.reads }}}}; printf %s ${{#TOKEN}} ${{MINE-}}) > o.bam
          plain: {{out: {{o: o}}, in: {{s: data/s.sh}},
                   run: "env; (cat $(< ${{{{ first.d }}}}/where) ${{{{ first.o }}}}.bai; . ${{{{ in.s }}}}) > o"}}
          here: {{kind: non-parallel, out: {{o: o}}, run: "cat ${{{{ plain.o }}}} > o"}}
          warm: {{python: code.py:shout, in: {{text: "${{{{ plain.o }}}}"}}, out: {{o: o}}}}
          guest: {{python: code.py:shout, container: "localhost/wf-python:1",
                   in: {{text: "${{{{ here.o }}}}"}}, out: {{o: o}}}}
          wdl: {{use: t.wdl, in: {{f: "${{{{ warm.o }}}}"}}}}
          last: {{kind: non-parallel, out: {{o: o}}, run: "echo ${{{{ wdl.s }}}} $(< ${{{{ guest.o }}}}) > o"}}
    """)
    process, specs = project.start("run", "pipeline.yaml", *cloud), set()
    while process.poll() is None and len(specs) < 2:
        specs |= {json.dumps(job["spec"]) for job in namespace.get("jobs")}
    said = project.finish(process).err
    assert bucket.result("plain", "o") == "GIr9im" and bucket.result("last", "o") == "GIR9IM GIR9IM\n"
    namespace.assert_empty()
    said += "".join(project.wf("logs", step, *cloud[2:]).out for step in ("first", "plain"))
    state = [json.loads(bucket.read(name)) for name in bucket.names("results/.wf/state")]
    kept = "".join([said, *specs, *map(bucket.read, bucket.names())])
    assert "WF_ATTEMPT=" in said and len(state) == 1 and not re.search("hush-hush|wf-test-(key|secret)", kept)
    assert not bucket.names("results/.wf/orders") + bucket.names("results/.wf/inbox")

    move_to_an_empty_machine(project, tmp_path)
    assert not project.run(*cloud).submitted
    bucket.write("in/r.fq", "s")
    project.edit("cloud.yaml", "wf:", "newer:")
    plan = project.wf("plan", "pipeline.yaml", *cloud).out
    assert "r.fq was replaced" in plan and "kubernetes.image changed" in plan


def test_another_machine_adopts_a_pod_and_an_eviction_costs_no_retry(
    project, bucket, namespace, cloud, tmp_path
):
    project.pipeline(f"""
        steps:
          a: {{container: "{SAMTOOLS}", out: {{o: o}}, run: "sleep 7; echo $HOSTNAME > o"}}
    """)
    first = project.start("run", "pipeline.yaml", *cloud)
    namespace.evict(evicted := namespace.running_pod("a"))
    second = eventually(lambda: (pod := namespace.running_pod("a")) != evicted and pod)
    first.send_signal(signal.SIGKILL)
    assert re.search(
        "had to make way: its pod was evicted.*submitting it again", project.finish(first, -9).err
    )
    move_to_an_empty_machine(project, tmp_path)
    assert "adopt" in project.run(*cloud).err
    assert bucket.result("a", "o") == f"{second}\n"
    namespace.assert_empty()


def test_a_cancel_leaves_nothing_even_if_the_controller_is_dead(project, namespace, cloud):
    project.pipeline("steps: {a: {run: sleep 600}, b: {native: --select no=such, run: ':'}}")
    first = project.start("run", "pipeline.yaml", *cloud)
    namespace.running_pod("a")
    waiting = eventually(
        lambda: [
            one
            for one in project.wf("status", "--json", *cloud[2:]).json["waiting"]
            if "didn't match" in one["reason"]
        ]
    )
    first.send_signal(signal.SIGKILL)
    project.finish(first, -9)
    assert waiting[0]["step"] == "b" and "cancelled 2 jobs" in project.wf("cancel", *cloud[2:]).err
    namespace.assert_empty()


def test_each_way_to_fail_gets_its_message(project, bucket, namespace, cloud):
    project.write("x.txt", ""), project.write("x.txt.notes", "")
    hog = "run: head -c 900M /dev/zero | tail"
    project.pipeline(f"""
        params: {{db: {{type: file, default: x.txt, track: false}}}}
        steps:
          two: {{out: {{a: a, b: b}}, run: touch a b}}
          undeclared: {{run: "cat $(dirname ${{{{ two.a }}}})/b || true"}}
          probes: {{run: "[ -e $(dirname ${{{{ two.a }}}})/b ]"}}
          lists: {{in: {{x: x.txt}}, run: "find $(dirname ${{{{ in.x }}}})"}}
          untracked: {{run: "ls ${{{{ params.db }}}}"}}
          unsent: {{in: {{x: x.txt}}, run: "cat ${{{{ in.x }}}}.notes || true"}}
          absent: {{in: {{x: "{bucket.url}/absent"}}, run: ":"}}
          exits: {{container: "{SAMTOOLS}", run: echo oh no; exit 3}}
          memory: {{container: "{SAMTOOLS}", memory: 50M, {hog}}}
          own_memory: {{memory: 50M, {hog}}}
          time: {{container: "{SAMTOOLS}", time: 1s, run: sleep 100}}
          no_bash: {{container: "{BUSYBOX}", run: ":"}}
          no_image: {{container: "localhost/absent:1", run: ":"}}
          bad_name: {{container: "Bad/Name:1", run: ":"}}
          whole: {{kind: exclusive, run: ":"}}
    """)
    project.write("cloud.yaml", (project.root / "cloud.yaml").read_text() + "grace: 2\n")
    done = project.run(*cloud, status=1)
    expected = {
        "undeclared": "input: it opened two/b",
        "unsent": "input: it looked for .*x.txt.notes",
        "lists": "input: on this host .*has other files",
        "untracked": "refused: .*no pod can see .*x.txt",
        "absent": "provision: .*no such file",
        "exits": "command: exit status 3",
        "memory": "memory: .*50 MB",
        "own_memory": "memory: .*50 MB",
        "time": "time: .*1 s",
        "no_bash": "refused: .*needs bash",
        "no_image": "refused: .*localhost/absent:1 cannot be pulled",
        "bad_name": "refused: .*cannot be pulled",
        "whole": "refused: .*no pod a node to itself",
    }
    found = failures_of(done)
    assert (
        {task: text for task, text in found.items() if not re.match(expected.pop(task), text)}
        == {}
        == expected
    )
    assert "oh no" in done.err and "outdated" not in done.err
    namespace.assert_empty()


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("user: 0", "violates PodSecurity.*kubernetes.user"),
        ("service_account: absent", 'serviceaccount "absent" not found'),
        ("secret: absent", 'secret "absent" not found'),
        ("python: absent", "needs Python"),
        ("image: localhost/wf-python:1", "lacks this version of wf"),
        ("namespace: default", "cannot create resource"),
    ],
)
def test_doctor_names_what_is_wrong_with_a_profile(project, namespace, cloud, setting, said):
    project.write("wrong.yaml", f"kubernetes:\n  {setting}")
    assert re.search(f"FAIL .*{said}", project.wf("doctor", *cloud, "--profile", "wrong.yaml", status=1).out)
    namespace.assert_empty()


def test_doctor_tries_each_image_and_a_full_quota_is_waited_for(project, bucket, namespace, cloud):
    namespace.create({"kind": "ResourceQuota", "spec": {"hard": {"pods": "1", "requests.cpu": "1"}}})
    project.pipeline(f"""
        steps:
          a: {{container: "{SAMTOOLS}", run: ":"}}
          b: {{time: 1m, run: ":"}}
          wide: {{cpus: 2, run: ":"}}
    """)
    said = project.wf("doctor", "pipeline.yaml", *cloud, status=1).out
    assert [line[:2] for line in said.splitlines() if line[0] != " "] == [*["ok"] * 6, "FA"], said
    assert "exceeded quota" in said and all(
        re.match(r"results/.wf/(head|state)", name) for name in bucket.names()
    )


def test_software_that_a_pod_cannot_have_is_refused_beforehand(project, cloud):
    project.pipeline("steps: {a: {conda: [bwa], run: ':'}, b: {tools: [only-in-the-image], run: ':'}}")
    said = project.errors(*cloud[:2])
    assert "which a pod cannot have" in said and "needs the program" not in said


@pytest.mark.slow
def test_1000_tiny_tasks_take_at_most_40_pods(project, namespace, cloud):
    project.pipeline(f"""
        tables: {{t: {{values: {{n: {list(range(1000))}}}}}}}
        steps: {{a: {{each: [n], container: "{SAMTOOLS}", out: {{o: o}}, run: "echo ${{{{ n }}}} > o"}}}}
    """)
    done = project.run(*cloud)
    pods = {one["job_id"] for one in project.wf("tasks", "--json", *cloud[2:]).json}
    print(len(pods), "pods in", done.json["seconds"], "s")
    assert done.submitted == {"a": 1000} and len(pods) <= 40


@pytest.mark.slow
def test_the_dna_pipeline_on_public_reads(project, bucket, namespace, cloud, tmp_path):
    data = need_data("dna")
    for path in (*data.glob("reads/*"), data / "samples.tsv", data / "ref/genome.fa"):
        bucket.write(f"data/{path.relative_to(data)}", path.read_bytes())
    shutil.copy(REPOSITORY / "pipelines/dna/pipeline.yaml", project.root)
    given = (
        "--set",
        f"sheet={bucket.url}/data/samples.tsv",
        "--set",
        f"genome={bucket.url}/data/ref/genome.fa",
    )
    project.run(*cloud, *given)
    assert bucket.result("variants", "variants.tsv") == (data / "expected/variants.tsv").read_text()
    move_to_an_empty_machine(project, tmp_path)
    assert not project.run(*cloud, *given).submitted


def test_a_wdl_workflow_gives_addresses(project, bucket, namespace, cloud, tmp_path):
    project.write(
        "w.wdl",
        f"""
        version 1.1
        task t {{
          input {{ File f  String s  Float n = 3 }}
          command <<< [ ~{{round(n)}} = 3 -a ~{{read_lines(f)[0]}} = x ] && cat ~{{f}} ~{{write_lines([s])}} > o >>>
          runtime {{ container: "{SAMTOOLS}" }}
          output {{ File o = "o" }}
        }}
        workflow w {{
          input {{ File f }}
          call t {{ input: f, s = "a", n = size(f) + length(read_lines(f)) }}
          scatter (line in read_lines(t.o)) {{ call t as again {{ input: f = t.o, s = "~{{line}}~{{round(size(t.o))}}" }} }}
          output {{ Array[File] all = again.o }}
        }}
        """,
    )
    words = "run", "w.wdl", "--json", "--set", f"f={bucket.write('in.txt', 'x' + chr(10))}", *cloud
    project.wf(*words)
    assert [*map(bucket.read, json.loads(bucket.read("results/outputs.json"))["w.all"])] == [
        "x\na\nx4\n",
        "x\na\na4\n",
    ]
    move_to_an_empty_machine(project, tmp_path)
    assert not project.wf(*words).submitted
