"""`container`, with the real Podman."""

# ruff: noqa: F811
import re

from clusters.fixtures import podman  # noqa: F401

from harness import WF, Finished

IMAGE = "localhost/wf-python:1"


def run(project, podman, status=0):
    """Run the pipeline where Podman is, and check that no container is left."""
    project.write("site.yaml", "container: {runtime: podman}")
    done = podman(project, "wf", "run", "pipeline.yaml", "--json", "--profile", "site.yaml")
    assert done.returncode == status, done.stderr
    wait = "for _ in {1..100}; do [[ $(podman ps --all --quiet) ]] || exit 0; sleep 0.2; done; exit 1"
    assert podman(project, "bash", "-c", wait).returncode == 0
    return Finished(done.returncode, done.stdout, done.stderr)


def test_a_task_gets_only_what_is_declared_and_what_it_used_is_recorded(project, podman):
    project.write("data/reads", "")
    beside = project.write("data/beside", "1")
    project.env |= {"ftp_proxy": "mine", "MINE": "1", "CUDA_VISIBLE_DEVICES": "2", "TOKEN": "hush"}
    project.pipeline(f"""
        steps:
          a:
            container: {IMAGE}
            in: {{reads: data/reads}}
            env: {{OMP_NUM_THREADS: "7"}}
            secrets: [TOKEN]
            run: |
              cat "$(dirname ${{{{ in.reads }}}})/beside" - > read
              echo $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS $TOKEN ${{MINE-}} ${{ftp_proxy-}} > seen
    """)
    run(project, podman)
    assert project.result("a/seen") == "2 7 hush\n"
    digest = podman(project, "podman", "image", "inspect", "--format", "{{.Id}}", IMAGE).stdout.strip()
    assert re.fullmatch(r"\w{64}", digest)
    assert any(digest.encode() in path.read_bytes() for path in project.root.glob("results/.wf/journal*"))
    assert not run(project, podman).submitted
    beside.write_text("22")
    assert run(project, podman).submitted == {"a": 1}


def test_memory_is_enforced_and_doubled_and_time_leaves_no_container(project, podman):
    project.pipeline(f"""
        defaults: {{container: "{IMAGE}"}}
        steps:
          over: {{memory: 50M, run: python3 -c '"x" * 300_000_000'}}
          retried: {{memory: 100M, retries: 1, run: python3 -c '"x" * 130_000_000'}}
          swallowed: {{memory: 50M, run: python3 -c '"x" * 300_000_000' || true}}
          killed: {{memory: 50M, run: kill -KILL $$}}
          deaf: {{time: 3s, run: trap "" TERM; sleep 600}}
    """)
    done = run(project, podman, status=1)
    kinds = {failure["task"]: failure["kind"] for failure in done.json["failures"]}
    assert kinds == {"over": "memory", "killed": "command", "deaf": "time"}
    assert project.has("retried") and not list(project.root.rglob("oom"))


def test_debug_opens_a_shell_and_the_debugger_inside_the_image(project, podman):
    project.write("m.py", "def f():\n    answer = 41\n    raise ValueError\n")
    project.pipeline(f"steps: {{a: {{container: '{IMAGE}', env: {{MODE: fast}}, python: 'm.py:f'}}}}")
    run(project, podman, status=1)
    shell = podman(
        project, "bash", "-c", f"echo 'ls -d /run/.containerenv; echo $MODE; bash ../task.sh' | {WF} debug a"
    )
    assert (shell.returncode, shell.stdout) == (
        1,
        "/run/.containerenv\nfast\n",
    ) and "ValueError" in shell.stderr
    assert "(Pdb) 42" in podman(project, "bash", "-c", f"echo 'p answer + 1' | {WF} debug a --pdb").stdout
