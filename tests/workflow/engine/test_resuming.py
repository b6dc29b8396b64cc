"""What reruns, what does not, and why."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from harness import WF, Project, eventually, need_tools

CHAIN = """
    name: chain
    params:
      depth: {type: int, default: 20}
    tables:
      reads: {file: samples.csv, paths: [reads]}
    steps:
      count:
        each: [sample, lane]
        out: {n: n.txt}
        run: wc -c < ${{ reads }} > ${{ out.n }}
      merge:
        each: [sample]
        out: {text: merged.txt}
        run: cat ${{ count.n[*] }} > ${{ out.text }}; echo ${{ params.depth }} >> ${{ out.text }}
      report:
        out: {text: report.txt}
        run: cat ${{ merge.text[*] }} > ${{ out.text }}
"""


@pytest.fixture
def chain(project):
    project.pipeline(CHAIN)
    project.write("samples.csv", "sample,lane,reads\na,1,a1.fq\na,2,a2.fq\nb,1,b1.fq\n")
    for name in ("a1", "a2", "b1"):
        project.write(f"{name}.fq", f"{name}\n")
    assert project.run().submitted == {"count": 3, "merge": 2, "report": 1}
    return project


def test_a_second_run_reuses_everything(chain):
    again = chain.run()
    assert again.submitted == {}
    assert again.counted("reused") == {"count": 3, "merge": 2, "report": 1}
    assert "nothing to do" in chain.plan()


def test_comments_key_order_resources_and_kind_change_nothing(chain):
    chain.edit(
        "pipeline.yaml",
        "    each: [sample, lane]\n    out: {n: n.txt}\n",
        "    out: {n: n.txt}  # size\n    each: [sample, lane]\n",
    )
    chain.edit(
        "pipeline.yaml",
        "  merge:\n",
        "  merge:\n    cpus: 2\n    memory: 1G\n    time: 1h\n    kind: non-parallel\n",
    )
    assert chain.run("-j", "1").submitted == {}


def test_touching_a_large_input_runs_nothing(chain):
    large = chain.write("a1.fq", os.urandom(50 * 2**20))
    assert chain.run().submitted == {"count": 1, "merge": 1, "report": 1}
    os.utime(large, (1, 1))
    assert chain.run().submitted == {}


def test_a_project_copied_without_its_times_runs_nothing(chain, tmp_path):
    shutil.copytree(chain.root, tmp_path / "a copy", copy_function=shutil.copy)
    shutil.rmtree(chain.root)
    copy = Project(tmp_path / "a copy", chain.scratch)
    assert copy.run().submitted == {}
    copy.write("b1.fq", "longer\n")
    assert copy.run().submitted == {"count": 1, "merge": 1, "report": 1}


def test_other_bytes_with_the_same_size_and_time_are_noticed(chain):
    path = chain.root / "b1.fq"
    before = path.stat()
    path.write_text("XX\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert 'count/b/1: reads: the content of "b1.fq" changed' in chain.plan()
    assert chain.run().submitted == {"count": 1}


def test_a_param_reruns_only_its_users_and_the_plan_shows_both_values(chain):
    plan = chain.plan("--set", "depth=30")
    assert 'merge/a: params.depth changed from "20" to "30"' in plan
    assert "maybe report" in plan
    done = chain.run("--set", "depth=30")
    assert done.submitted == {"merge": 2, "report": 1}
    assert '"20" to "30"' in done.err
    assert '"20" to "30"' in chain.wf("logs", "merge/a").out


def test_undoing_a_change_brings_the_earlier_results_back(chain):
    before = chain.result("report/report.txt")
    chain.run("--set", "depth=30")
    assert chain.run().submitted == {}
    assert chain.result("report/report.txt") == before


def test_an_edit_that_writes_the_same_bytes_stops_there(chain):
    chain.edit("pipeline.yaml", "wc -c <", "wc --bytes <")
    assert "count/a/1: the script changed" in chain.plan()
    assert chain.run().submitted == {"count": 3}


def test_a_new_lane_leaves_the_other_samples_alone(chain):
    chain.write("b2.fq", "b2\n")
    chain.edit("samples.csv", "a,1,", "b,2,b2.fq\na,1,")
    done = chain.run()
    assert (
        'it gained "count/b/2/n.txt"' in done.err
        and 'the content of "merge/b/merged.txt" changed' in done.err
    )
    assert done.submitted == {"count": 1, "merge": 1, "report": 1}
    assert done.counted("reused") == {"count": 3, "merge": 1}


def test_planning_writes_nothing(chain):
    def listing():
        return {path: path.stat().st_mtime_ns for path in chain.root.rglob("*")}

    chain.write("a1.fq", "other\n")
    before = listing()
    chain.plan()
    chain.plan("-o", "elsewhere")
    assert listing() == before


def test_a_result_edited_by_hand_is_set_aside_and_never_cleaned(chain):
    chain.write("results/merge/a/merged.txt", "my corrections\n")
    done = chain.run()
    assert done.submitted == {"merge": 1}
    assert "set aside" in done.err
    chain.wf("clean")
    assert [path.read_text() for path in chain.root.glob("results/.wf/**/merged.txt")] == ["my corrections\n"]


def test_a_users_file_among_results_outlives_them(chain):
    chain.write("results/merge/a/notes.txt", "mine\n")
    assert chain.run().submitted == {}
    assert "notes.txt" in chain.run("--set", "depth=1").err
    chain.run("--set", "depth=2")
    chain.wf("clean")
    assert [path.read_text() for path in chain.root.rglob("notes.txt")] == ["mine\n"]


def test_a_folder_that_is_someone_elses_is_refused(chain):
    chain.write("thesis/chapter.txt", "text")
    assert "not a results folder" in chain.run("-o", "thesis", status=2).err
    assert os.listdir(chain.root / "thesis") == ["chapter.txt"]
    chain.edit("pipeline.yaml", "name: chain", "name: other")
    assert 'pipeline "chain"' in chain.run(status=2).err


@pytest.mark.parametrize("moment", ["waits", "runs"])
def test_an_input_edited_meanwhile_is_never_recorded_under_the_old_fingerprint(project, moment):
    gate = 'touch "$SCRATCH/at"; until [ -e "$SCRATCH/go" ]; do sleep 0.02; done'
    project.pipeline(f"""
        steps:
          first: {{run: '{gate if moment == "waits" else "true"}'}}
          copy:
            in: {{text: in.txt}}
            out: {{text: out.txt}}
            run: |
              {gate if moment == "runs" else ""}
              cat ${{{{ in.text }}}} > out.txt
    """)
    project.write("in.txt", "old\n")
    running = project.start("run", "pipeline.yaml", "-j", "1")
    eventually((project.scratch / "at").exists)
    project.write("in.txt", "new\n")
    (project.scratch / "go").touch()
    assert "in.txt changed" in project.finish(running, 1).err
    project.write("in.txt", "old\n")
    project.run()
    assert project.result("copy/out.txt") == "old\n"


def test_a_shared_input_is_hashed_once_and_not_at_all_on_resume(project):
    need_tools("strace")
    project.pipeline(f"""
        tables: {{t: {{values: {{n: {list(range(100))}}}}}}}
        steps:
          use: {{each: [n], in: {{genome: genome.fa}}, run: "true"}}
    """)
    project.write("genome.fa", os.urandom(8 * 2**20))

    def times_opened():
        trace = project.scratch / "trace"
        strace = ["strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=open,openat"]
        subprocess.run(
            [*strace, WF, "run", "pipeline.yaml"], cwd=project.root, check=True, capture_output=True
        )
        return trace.read_text().count('genome.fa"')

    assert [times_opened(), times_opened()] == [1, 0]


def test_one_failure_of_96_blocks_only_the_gather(project):
    project.pipeline(f"""
        tables: {{t: {{values: {{sample: {list(range(96))}}}}}}}
        steps:
          work:
            each: [sample]
            out: {{text: t}}
            run: '[[ ${{{{ sample }}}} != 40 || -e "$SCRATCH/mended" ]]; echo ${{{{ sample }}}} > t'
          gather:
            out: {{text: t}}
            run: cat ${{{{ work.text[*] }}}} > t
    """)
    failed = project.run(status=1)
    assert failed.json["state"] == "failed"
    assert (failed.counted("done"), failed.counted("failed")) == ({"work": 96}, {"work": 1})
    assert failed.counted("blocked") == {"gather": 1}
    (project.scratch / "mended").touch()
    assert project.run().submitted == {"work": 1, "gather": 1}
    assert project.result("gather/t").split() == [str(number) for number in range(96)]


def test_500_failures_alike_are_one_group_that_says_how_to_rerun_one(project):
    project.pipeline(f"""
        tables: {{t: {{values: {{sample: {list(range(500))}}}}}}}
        steps:
          work: {{each: [sample], run: "echo no such index >&2; exit 3"}}
    """)
    err = project.run(status=1).err
    assert "500 tasks of step work failed: " in err and "exit status 3" in err and "/log" in err
    assert err.count("no such index") == 1
    assert len(err.splitlines()) < 70
    by_hand = project.wf(
        *err.partition("to try it by hand: wf ")[2].splitlines()[0].split(), "--run", status=3
    )
    assert by_hand.err.endswith("no such index\n")


def test_ctrl_c_runs_traps_leaves_nothing_and_resumes(project):
    project.pipeline("""
        tables: {t: {values: {n: [1, 2, 3]}}}
        steps:
          quick: {out: {text: t}, run: echo done > t}
          slow:
            each: [n]
            after: [quick]
            out: {text: t}
            run: |
              echo partial > t
              [ -e "$SCRATCH/go" ] && exit
              trap 'touch "$SCRATCH/trapped"; exit 0' TERM
              (setsid sleep 600 & echo $! > "$SCRATCH/pid.new"; mv "$SCRATCH/pid.new" "$SCRATCH/pid"; wait) &
              wait
    """)
    running = project.start("run", "pipeline.yaml", "-j", "1", "--json")
    eventually((project.scratch / "pid").exists)
    grandchild = psutil.Process(int((project.scratch / "pid").read_text()))
    os.killpg(running.pid, signal.SIGINT)
    assert project.finish(running, 130).json["state"] == "interrupted"
    assert (project.scratch / "trapped").exists()
    assert not grandchild.is_running() or grandchild.status() == psutil.STATUS_ZOMBIE
    assert not project.has("slow")
    (project.scratch / "go").touch()
    assert project.run().submitted == {"slow": 3}


def test_a_failure_inside_a_pipe_fails_and_sigpipe_is_explained(project):
    project.pipeline("""
        steps:
          truncated: {run: seq 100000 | gzip > whole.gz; head -c 1000 whole.gz > cut.gz; zcat cut.gz | gzip > out.gz}
          head: {run: seq 1000000 | head -1}
    """)
    failures = {one["task"]: one["message"] for one in project.run(status=1).json["failures"]}
    assert failures["truncated"] == "exit status 1"
    assert "SIGPIPE" in failures["head"]


def test_results_of_failed_and_blocked_tasks_go_stale_and_come_back(chain):
    chain.edit("pipeline.yaml", "run: wc -c", "run: exit 1; wc -c")
    assert chain.run(status=1).counted("blocked") == {"merge": 2, "report": 1}
    assert os.listdir(chain.root / "results") == [".wf"]
    assert len(list(chain.root.glob("results/.wf/stale/**/*.txt"))) == 6
    chain.edit("pipeline.yaml", "exit 1; ", "")
    assert chain.run().submitted == {}
    assert chain.has("report/report.txt")


def test_results_under_another_each_go_stale_and_come_back(chain):
    chain.edit("pipeline.yaml", "each: [sample]", "each: [sample, lane]")
    chain.run()
    assert sorted(os.listdir(chain.root / "results/merge/a")) == ["1", "2"]
    chain.edit("pipeline.yaml", "each: [sample, lane]\n    out: {text", "each: [sample]\n    out: {text")
    assert chain.run().submitted == {}
    assert os.listdir(chain.root / "results/merge/a") == ["merged.txt"]


def test_targets_and_force(chain):
    assert chain.run("--force", "count/a", "merge/a").submitted == {"count": 2}
    assert chain.run("--set", "depth=1", "merge/b").submitted == {"merge": 1}
    assert chain.run("--set", "depth=1", "--force", "report").submitted == {"merge": 1, "report": 1}
    assert 'did you mean "merge"' in chain.run("marge", status=2).err
    assert 'no task "merge/c"' in chain.run("--force", "merge/c", status=2).err


def test_after_reruns_whenever_its_step_ran_and_always_never_reuses(project):
    project.pipeline("""
        steps:
          load: {run: "true"}
          query: {after: [load], run: "true"}
          date: {always: true, out: {text: t}, run: echo same > t}
          use: {run: "cat ${{ date.text }}"}
    """)
    project.run()
    assert project.run().submitted == {"date": 1}
    assert project.run("--force", "load").submitted == {"load": 1, "query": 1, "date": 1}


def test_an_untracked_param_counts_by_its_path_alone(project):
    project.pipeline("""
        params: {db: {type: dir, default: one, track: false}, ref: {type: dir, default: ref}}
        steps:
          use: {run: "ls ${{ params.db }} ${{ params.ref }}"}
    """)
    for name in ("one/a", "two/a", "ref/a"):
        project.write(name, "1")
    project.run()
    project.write("one/a", "22")
    assert project.run().submitted == {}
    project.write("ref/deeper/b", "")
    assert project.run().submitted == {"use": 1}
    assert project.run("--set", "db=two").submitted == {"use": 1}
