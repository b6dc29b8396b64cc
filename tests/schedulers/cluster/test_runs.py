"""Ordinary runs of `wf` on both clusters."""

import re
import socket

from clusters.bench import Site

from harness import eventually


def test_each_kind_of_task_runs_in_its_own_lane(site):
    site.project.pipeline(r"""
        tables: {keys: {values: {n: [a, b, c]}}}
        steps:
          index1: &generator
            kind: generator
            out: {host: host}
            run: |
              mkdir -p "$SCRATCH/generators"; touch "$SCRATCH/generators/$$"
              until [ $(ls "$SCRATCH/generators" | wc -l) = 2 ]; do sleep 0.1; ((SECONDS < 60)); done
              uname -n > host
          index2: *generator
          work:
            each: [n]
            out: {host: host}
            run: test -s ${{ index1.host }} -a -s ${{ index2.host }}; uname -n > host
          note1: &alone
            kind: non-parallel
            each: [n]
            out: {host: host}
            run: |
              echo in >> "$SCRATCH/turns"; sleep 0.1; echo out >> "$SCRATCH/turns"
              test -s ${{ work.host }}; uname -n > host
          note2: *alone
    """)
    lanes = {name: step["lane"] for name, step in site.run("-j", 2).json["steps"].items()}

    def hosts(step):
        return {path.read_text().strip() for path in (site.project.root / "results").glob(f"{step}/**/host")}

    assert lanes == {
        "index1": "pool",
        "index2": "pool",
        "work": "cluster",
        "note1": "single",
        "note2": "single",
    }
    assert hosts("work") and hosts("work") <= {*site.cluster.nodes}
    assert hosts("index?") == hosts("note?") == {socket.gethostname()}
    assert site.lines("turns") == ["in", "out"] * 6
    assert site.run().submitted == {}


def test_a_python_step_runs_on_a_node_with_its_resources(site):
    site.project.write("helper.py", "def double(n): return 2 * n")
    site.project.write(
        "steps.py",
        """
        import os, socket
        from pathlib import Path
        import helper

        def describe(n: int, table: Path, task):
            slots = os.environ.get("NSLOTS") or os.environ["SLURM_CPUS_PER_TASK"]
            print("said on a node")
            table.write_text(f"{helper.double(n)} {task.cpus} {slots} {task.memory_mb} {socket.gethostname()}")
        """,
    )
    site.project.pipeline("""
        steps:
          describe: {python: "steps.py:describe", with: {n: 21}, out: {table: t}, cpus: 2, memory: 500M}
    """)
    site.project.run("--scheduler", site.cluster.scheduler)
    assert re.fullmatch(r"42 2 2 500 node\d", site.project.result("describe/t"))
    assert "said on a node" in site.project.wf("logs", "describe").out


def test_a_secret_reaches_its_task_and_is_neither_kept_nor_shown(site):
    secret = site.project.env["API_TOKEN"] = "hunter2-7f3a"
    site.pipeline(
        "ab", 'echo "using $API_TOKEN"; test ${#API_TOKEN} = 12; test $n = a', secrets=["API_TOKEN"]
    )
    run = site.run(status=1)
    shown = run.out + run.err + site.project.wf("logs", f"{site.step}/a").out

    assert site.done == ["a"]
    assert "using ***" in shown and secret not in shown
    files = [path for path in site.project.root.rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == []


def test_8_cpus_and_32g_ask_grid_engine_for_4g_a_slot(project, gridengine):
    site = Site(project, gridengine)
    site.pipeline("a", cpus=8, memory="32G", native=gridengine.hold)
    run = site.start()
    [name] = eventually(site.jobs)
    request = gridengine.describe(name)
    gridengine.release(name)
    project.finish(run)
    assert "h_vmem=4096M" in request and "smp range: 8" in request
