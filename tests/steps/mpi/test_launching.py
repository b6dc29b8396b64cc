"""MPI steps without a cluster: on this host and on those of a hostfile, under Open MPI and Hydra."""

# ruff: noqa: F811

import json
import os
import pty
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from clusters.ranks import LAUNCHERS, alive, hosts, seen, where  # noqa: F401

from harness import WF, eventually

X = "a slots=2\nb slots=4\nc slots=2\n"
each_library = pytest.mark.parametrize("library", LAUNCHERS)


@each_library
def test_ranks_are_where_they_were_placed_with_a_launcher_that_suits_the_program(hosts, where, library):
    hosts.pipeline(f"""
        steps:
          one:
            mpi: {{ranks: 5, map_by: node}}
            out: {{o: o}}
            run: |
              ${{{{ task.mpi }}}} {where[library]} ${{{{ task.ranks }}}} > o
              cp "${{{{ task.hostfile }}}}" listed
          two:
            mpi:
              programs:
                - {{command: {where[library]} first, ranks: 3, hosts: [c, b]}}
                - {{command: {where[library]} second, ranks: 2, hosts: a}}
            out: {{o: o}}
            run: ${{{{ task.mpi }}}} > o
    """)
    hosts.run(*hosts.profile(X))
    assert seen(hosts.result("one/o")) == (list("abcab"), ["5"] * 5)
    assert hosts.result("one/listed").split() == list("abcab")
    assert seen(hosts.result("two/o")) == (list("bbbaa"), ["first"] * 3 + ["second"] * 2)


def test_with_no_hostfile_every_slot_is_the_pool_divided_by_cpus(hosts, where):
    hosts.write(
        "step.py",
        """
        import subprocess
        def launch(mpi: list[str], program, ranks, o):
            o.write_bytes(subprocess.check_output([*mpi, program, ranks]))
    """,
    )
    hosts.pipeline(f"""
        steps:
          script:
            cpus: 2
            mpi: {{}}
            out: {{o: o}}
            run: ${{{{ task.mpi }}}} {where["openmpi"]} ${{{{ task.ranks }}}} > o
          function:
            kind: non-parallel
            cpus: 3
            mpi: {{}}
            python: step.py:launch
            with: {{mpi: "${{{{ task.mpi }}}}", ranks: "${{{{ task.ranks }}}}", program: {where["mpich"]}}}
            out: {{o: o}}
    """)
    hosts.run("-j", 7)
    assert seen(hosts.result("script/o")) == ([socket.gethostname()] * 3, ["3"] * 3)
    assert seen(hosts.result("function/o")) == ([socket.gethostname()] * 2, ["2"] * 2)


def test_tasks_that_share_a_hostfile_wait_for_its_slots(hosts):
    hosts.pipeline("""
        tables: {keys: {values: {n: [1, 2, 3]}}}
        steps:
          share:
            each: [n]
            mpi: {ranks: 3}
            run: |
              paste -s -d '' "${{ task.hostfile }}" > o
              touch "$SCRATCH/${{ n }}"
              until [[ -e $SCRATCH/go ]]; do sleep 0.05; done
          whole:
            after: [share]
            cpus: 2
            mpi: {}
            run: echo ${{ task.ranks }} ${{ task.cpus }} > o
    """)
    running = hosts.start("run", "pipeline.yaml", "-j", 1, *hosts.profile(X))
    eventually(lambda: len(os.listdir(hosts.scratch)) == 2)
    eventually(lambda: hosts.wf("status", "--json").counted("running") == {"share": 2})
    assert sorted(os.listdir(hosts.scratch)) == ["1", "2"]
    (hosts.scratch / "go").touch()
    hosts.finish(running)
    assert [hosts.result(f"share/{n}/o") for n in (1, 2)] == ["aab\n", "bbb\n"]
    assert hosts.result("whole/o") == "4 2\n"


@each_library
def test_each_program_has_its_variables_and_its_folder(hosts, library):
    hosts.env |= {"OUTER": "a=b, 'c'\nd", "OTHER": "other", "TOKEN": "hush"}
    hosts.write(
        "says.sh",
        'touch "$TMPDIR/x" && echo "${OUTER-}|${OTHER-}|${LATE-}|$STEP|${#TOKEN}|$1" > seen$WF_RANK',
    )
    hosts.pipeline("""
        steps:
          s:
            in: {says: says.sh}
            env: {STEP: step}
            secrets: [TOKEN]
            mpi:
              pass_env: [OTHER]
              programs:
                - {command: [bash, "${{ in.says }}", ":"], ranks: 1, pass_env: all}
                - {command: [bash, "${{ in.says }}", "$x y"], ranks: 1, dir: sub/dir, env: {STEP: own}}
                - {command: [bash, "${{ in.says }}"], ranks: 1, pass_env: none}
                - {command: [bash, "${{ in.says }}"], ranks: 1, pass_env: none}
            run: LATE=late ${{ task.mpi }}
    """)
    hosts.run(*hosts.profile("a:3\nlocalhost\n", LAUNCHERS[library]))
    assert hosts.result("s/seen0") == "a=b, 'c'\nd|other|late|step|4|:\n"
    assert hosts.result("s/sub/dir/seen1") == "|other||own|4|$x y\n"
    assert hosts.result("s/seen2") == hosts.result("s/seen3") == "|||step|4|\n"


STUBBORN = """
    steps:
      s:
        mpi: {ranks: 3, map_by: node}
        run: |
          ${{ task.mpi }} bash -c '
            trap "" TERM
            setsid sleep 600 >/dev/null 2>&1 &
            touch "$SCRATCH/$WF_RANK"
            until [[ $WF_RANK == 1 && -e $SCRATCH/fail ]]; do sleep 0.2; done
            exit 7'
"""


@pytest.mark.parametrize(
    ("library", "ending"),
    [("mpich", "failure"), ("openmpi", "failure"), ("openmpi", "cancel"), ("mpich", "crash")],
)
def test_no_rank_is_left_on_any_host(hosts, library, ending):
    hosts.pipeline(STUBBORN)
    running = hosts.start("run", "pipeline.yaml", *hosts.profile(X, LAUNCHERS[library]))
    eventually(lambda: len(os.listdir(hosts.scratch)) == 3)
    assert alive(hosts).count(["sleep", "600"]) == 3
    if ending == "failure":
        (hosts.scratch / "fail").touch()
        assert "rank 1 on b exited with status 7" in hosts.finish(running, 1).err
    elif ending == "cancel":
        hosts.controller(running).terminate()
        hosts.finish(running, 130)
    else:
        # Every process of its host dies with it.
        hosts.controller(running).kill()
        hosts.finish(running, None)
        eventually(lambda: not alive(hosts), 30)
    assert not alive(hosts)


def test_a_rank_is_over_when_its_background_processes_are(hosts):
    hosts.pipeline("""
        steps:
          s:
            mpi: {ranks: 1}
            run: ${{ task.mpi }} bash -c '(sleep 1; echo late > o) >/dev/null 2>&1 &'
    """)
    hosts.run(*hosts.profile(X))
    assert hosts.result("s/o") == "late\n"


def test_ranks_that_do_not_start_in_time_are_named(hosts):
    hosts.pipeline("steps: {s: {mpi: {ranks: 1, start_timeout: 1s}, run: '${{ task.mpi }} true'}}")
    said = hosts.run(*hosts.profile("silent\n"), status=1).err
    assert "1 of 1 ranks did not start on silent within the `start_timeout` of 1 s" in said


@pytest.mark.parametrize(("library", "other"), [("mpich", "openmpi"), ("openmpi", "mpich")])
def test_a_program_of_another_mpi_never_runs_alone(hosts, where, library, other):
    hosts.pipeline(f"""
        defaults: {{mpi: {{ranks: 2}}}}
        steps:
          plain: {{run: "${{{{ task.mpi }}}} {where[library]}"}}
          hidden: {{run: "${{{{ task.mpi }}}} env {where[library]}"}}
    """)
    finished = hosts.run("-j", 4, *hosts.profile(launcher=LAUNCHERS[other]), status=1)
    assert finished.counted("failed") == {"plain": 1, "hidden": 1}
    assert "each rank would run alone" in finished.err


def read_until(terminal, text):
    shown = b""
    while text.encode() not in shown:
        shown += os.read(terminal, 4096)
    return shown.decode(errors="replace")


def test_live_values_of_all_ranks_reach_the_display_and_status(hosts):
    hosts.write(
        "rank.py",
        """
        import os, pickle, sys, time
        task = pickle.loads(bytes.fromhex(sys.argv[1]))
        task.count("reads", 100)
        task.progress(int(os.environ["WF_RANK"]) / 2)
        while not os.path.exists(os.environ["SCRATCH"] + "/go"):
            time.sleep(0.1)
        task.count("reads", 1)
    """,
    )
    hosts.write(
        "step.py",
        """
        import pickle, subprocess, sys
        def launch(mpi: list[str], rank, task):
            task.count("reads", 1000)
            subprocess.run([*mpi, sys.executable, rank, pickle.dumps(task).hex()], check=True)
    """,
    )
    hosts.pipeline("""
        steps:
          s:
            mpi: {ranks: 3, map_by: node}
            python: step.py:launch
            in: {rank: rank.py}
            with: {mpi: "${{ task.mpi }}"}
    """)
    hosts.env |= {"TERM": "xterm", "COLUMNS": "120"}
    display, end = pty.openpty()
    running = hosts.start("run", "pipeline.yaml", "--json", *hosts.profile(X), stderr=end)
    os.close(end)
    assert "s, in all: reads=" in read_until(display, "s: 50%  reads=1300")
    watched, end = pty.openpty()
    watching = subprocess.Popen(
        [WF, "status", "--watch"], cwd=hosts.root, env=hosts.env, stdout=-1, stderr=end
    )
    os.close(end)
    read_until(watched, "s: 50%  reads=1300")
    (hosts.scratch / "go").touch()
    for terminal in (display, watched):
        threading.Thread(target=drain, args=[terminal], daemon=True).start()
    assert b"s, in all: reads=1303" in watching.communicate(timeout=90)[0]
    assert json.loads(running.communicate()[0])["steps"]["s"]["counters"] == {"reads": 1303}


def drain(terminal):
    with suppress(OSError), open(terminal, "rb") as file:
        file.read()


@pytest.mark.parametrize(
    ("step", "hostfile", "options", "message"),
    [
        ("mpi: {ranks: 9}", X, [], "9 ranks, but only 8 slots are free"),
        ("mpi: {ranks: 3}", None, ["-j", 2], "3 ranks, but only 2 slots are free"),
        ("mpi: {ranks: 2}", "a\nb slot=2\n", [], 'hosts:2: "slot=2" is not understood'),
        ("mpi: {programs: [{command: x, hosts: z}]}", X, [], "there is no host z"),
        ("mpi: {ranks: 2, nodes: 2}", None, [], "2 nodes, but there is only 1"),
        ("mpi: {ranks: 5, nodes: 2, per_node: 2}", X, [], "does not suit 2 nodes with 2 on each"),
        ("mpi: {options: '${{ task.mpi }}'}", X, [], "task.mpi cannot stand inside `mpi`"),
        ("mpi: {}", None, ["--scheduler", "slurm"], "on a cluster `mpi` needs `ranks`"),
        ("mpi: {ranks: 4, nodes: 2}", None, ["--scheduler", "drmaa"], "cannot be asked for `nodes`"),
    ],
)
def test_what_cannot_work_is_an_error_before_anything_runs(hosts, step, hostfile, options, message):
    hosts.env["SGE_ROOT"] = str(hosts.scratch)
    hosts.pipeline(f"steps: {{s: {{{step}, run: 'true'}}}}")
    assert message in hosts.wf("plan", "pipeline.yaml", *hosts.profile(hostfile), *options, status=2).err


def test_a_missing_launcher_is_an_error_before_anything_runs(hosts):
    hosts.pipeline("steps: {s: {mpi: {ranks: 1}, run: 'true'}}")
    assert "the launcher mpinone, which is not on PATH" in hosts.errors(*hosts.profile(launcher="mpinone"))


def test_the_plan_shows_the_placement(hosts):
    hosts.pipeline("steps: {s: {mpi: {ranks: 5, map_by: node}, run: 'true'}}")
    assert "ranks 0,3 on a, 1,4 on b, 2 on c" in hosts.plan(*hosts.profile(X))


def test_ordinary_tasks_import_none_of_this():
    code = (
        "import sys, steps.worker, schedulers.combined; print([m for m in sys.modules if 'steps.mpi' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
