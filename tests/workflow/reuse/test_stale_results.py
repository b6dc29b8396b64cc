"""Ways in which a result could outlive what it was made from."""

import shutil
import signal

import pytest

from harness import Project, eventually


def prepare(project, **files):
    """In a cache, where wf takes no notice of them: they stand for what only --force can answer."""
    for name, text in files.items():
        project.write(project.scratch / ".cache" / name, text)


FORCED = """
    tables:
      t: {values: {s: [a, b, c]}}
    steps:
      call:
        each: [s]
        out: {text: t}
        run: |
          if [ -e $SCRATCH/hold ] && ! mkdir $SCRATCH/first; then touch $SCRATCH/held; sleep 600; fi
          cat $SCRATCH/.cache/version > t
      all: {out: {text: t}, run: "cat ${{ call.text[*] }} > t"}
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("options", [(), ("--unforce",)])
def test_a_force_that_was_cut_short_is_finished_unless_it_is_dropped(project, how, options):
    project.pipeline(FORCED)
    prepare(project, version="1")
    project.run("-j", "1")
    prepare(project, version="2")
    (project.scratch / "hold").touch()
    forced = project.start("run", "pipeline.yaml", "-j", "1", "--force", "call")
    eventually((project.scratch / "held").exists)
    eventually(lambda: project.wf("status", "--json").json["totals"]["done"])
    forced.send_signal(how)
    project.finish(forced, None)
    (project.scratch / "hold").unlink()
    # The order within a step goes by its tasks' earlier durations.
    left = {task[-1] for task in project.wf("plan", "pipeline.yaml", "--json").json["steps"]["call"]["run"]}
    assert "an earlier --force" in project.plan() and len(left) == 2
    project.run(*options)
    expected = "".join("1" if key in left and options else "2" for key in "abc")
    assert project.result("all/t") == expected
    assert project.run().submitted == {}


def test_a_force_reaches_only_the_tasks_that_the_targets_need(project):
    project.pipeline(FORCED)
    prepare(project, version="1")
    project.run()
    assert project.run("call/a", "--force", "call").submitted == {"call": 1}
    assert project.run().submitted == {}


@pytest.mark.parametrize(
    ("path", "words"), [("results/a/t", "${{ a.NAME }}"), ("link/a/t", "${{ a.NAME }}"), ("./", "holds")]
)
def test_an_input_among_the_results_is_refused(project, path, words):
    project.pipeline("steps:\n  a: {out: {text: t}, run: touch t}\n")
    project.run()
    (project.root / "link").symlink_to("results")
    project.edit("pipeline.yaml", "steps:\n", f"steps:\n  b: {{in: {{text: {path}}}, run: 'true'}}\n")
    assert words in project.run(status=2).err
    if path != "./":
        assert project.run("-o", "other").submitted == {"a": 1, "b": 1}


def test_a_sheet_among_the_results_is_refused(project):
    project.pipeline("steps:\n  a: {out: {sheet: s.csv}, run: printf 'id\\n1\\n' > s.csv}\n")
    project.run()
    project.edit("pipeline.yaml", "steps:", "tables:\n  t: {file: results/a/s.csv}\nsteps:")
    assert "s.csv is among this run's results" in project.run(status=2).err


@pytest.mark.parametrize("ending", ["true", "{ kill -TERM $PPID; sleep 600; }"])
def test_a_checkpoint_made_from_an_input_that_changed_is_discarded(project, ending):
    project.write("in.txt", "right")
    project.pipeline(
        """
        steps:
          a:
            in: {text: in.txt}
            out: {text: t}
            run: |
              if [ ! -e $SCRATCH/mended ]; then echo wrong > ${{ in.text }}; fi
              [ -e $WF_CHECKPOINT/saved ] || cp ${{ in.text }} $WF_CHECKPOINT/saved
              cp $WF_CHECKPOINT/saved t
              [ -e $SCRATCH/mended ] || ENDING
    """.replace("ENDING", ending)
    )
    project.run(status=None)
    project.write("in.txt", "right")
    (project.scratch / "mended").touch()
    project.run()
    assert project.result("a/t") == "right"


def test_a_result_that_lacks_an_output_that_is_no_longer_optional_is_not_reused(project):
    project.pipeline("""
        tables:
          t: {values: {s: [a, b]}}
        steps:
          a: {each: [s], out: {text: {path: t, optional: true}}, run: "[ ${{ s }} = b ] || touch t"}
          all: {run: "cat ${{ a.text[*]? }}"}
    """)
    project.run()
    project.edit("pipeline.yaml", ", optional: true", "")
    assert "a/b: its result is missing t" in project.plan()
    assert project.run(status=1).counted("failed") == {"a": 1}


def test_what_a_later_run_has_undone_is_not_restored(project):
    project.pipeline("""
        params: {x: 1}
        steps:
          load: {out: {log: l}, run: "echo ${{ params.x }} | tee l > $SCRATCH/database"}
          query: {after: [load], out: {text: t}, run: cat $SCRATCH/database > t}
          upload: {run: "echo ${{ params.x }} > $SCRATCH/server"}
          plain: {out: {text: t}, run: "echo ${{ params.x }} > t"}
    """)
    project.run()
    project.run("--set", "x=2")
    assert project.run().submitted == {"load": 1, "query": 1, "upload": 1}
    assert project.result("query/t") == (project.scratch / "server").read_text() == "1\n"


def test_a_copy_reads_its_own_input_even_if_a_table_has_it_with_links_resolved(project, tmp_path):
    project.write("data/real.txt", "one")
    (project.root / "link.txt").symlink_to("data/real.txt")
    project.pipeline("""
        tables:
          t: {file: "${{ list.sheet }}", columns: [id], paths: [file]}
        steps:
          list:
            in: {text: link.txt}
            out: {sheet: s.csv}
            run: printf 'id,file\\n1,%s\\n' "$(realpath ${{ in.text }})" > s.csv
          use: {each: [id], out: {text: t}, run: "cp ${{ file }} t"}
    """)
    project.run()
    copy = Project(shutil.copytree(project.root, tmp_path / "copy", symlinks=True), project.scratch)
    project.write("data/real.txt", "changed")
    assert copy.run().submitted == {}
    copy.run("--force", "use")
    assert copy.result("use/1/t") == "one"


def test_an_input_that_is_a_link_to_a_result_is_refused(project):
    project.pipeline("steps:\n  a: {out: {text: t}, run: touch t}\n")
    project.run()
    (project.root / "latest").symlink_to("results/a/t")
    project.edit("pipeline.yaml", "steps:\n", "steps:\n  b: {in: {text: latest}, run: 'true'}\n")
    assert "among this run's results" in project.run(status=2).err


FANNED = """
    tables:
      t: {file: "${{ list.sheet }}", columns: [id]}
    steps:
      list: {out: {sheet: s.csv}, run: "printf 'id\\\\na\\\\nb\\\\n' > s.csv"}
      first: {each: [id], out: {text: t}, run: "test ! -e $SCRATCH/fail${{ id }}; touch t"}
      call: {each: [id], out: {text: t}, run: "cat ${{ first.text }} $SCRATCH/.cache/version > t"}
      all: {out: {text: t}, run: "cat ${{ call.text[*] }} > t"}
"""


def test_a_force_with_targets_lasts_for_the_tasks_of_a_written_table(project):
    project.pipeline(FANNED)
    prepare(project, version="1")
    project.run()
    assert project.run("call/a", "--force", "first").submitted == {"first": 1}
    assert project.run().submitted == {}
    prepare(project, version="2")
    (project.scratch / "failb").touch()
    project.run("all", "--force", "first", "--force", "call", status=1)
    (project.scratch / "failb").unlink()
    project.run("all")
    assert project.result("all/t") == "22"


SAVING = """
    steps:
      first: {out: {text: t}, run: test ! -e $SCRATCH/fail; touch t}
      a:
        in: {text: in.txt}
        out: {text: t}
        run: |
          cat ${{ first.text }}; . $SCRATCH/.cache/before
          [ -e $WF_CHECKPOINT/saved ] || cat ${{ in.text }} $SCRATCH/.cache/version > $WF_CHECKPOINT/saved
          . $SCRATCH/.cache/after; cp $WF_CHECKPOINT/saved t
"""


def test_a_force_discards_the_checkpoint_of_a_task_that_it_did_not_reach(project):
    project.write("in.txt", "v")
    project.pipeline(SAVING)
    prepare(project, version="1", before="", after="exit 1")
    project.run(status=1)
    prepare(project, version="2", after="")
    (project.scratch / "fail").touch()
    project.run("--force", "first", "--force", "a", status=1)
    (project.scratch / "fail").unlink()
    project.run()
    assert project.result("a/t") == "v2"


@pytest.mark.parametrize(("is_written", "expected"), [(True, "v2"), (False, "v1")])
def test_after_a_kill_a_checkpoint_stands_only_if_no_input_was_written(project, is_written, expected):
    path = project.write("in.txt", "v")
    project.pipeline(SAVING)
    prepare(project, version="1", before=f"echo x > {path}" * is_written, after="kill -KILL $PPID; sleep 600")
    project.run(status=-signal.SIGKILL)
    if is_written:
        project.write("in.txt", "v")
    prepare(project, version="2", before="", after="")
    project.run()
    assert project.result("a/t") == expected


@pytest.mark.parametrize(
    ("named", "reruns"), [("loose", True), ("${{ in.text }}", True), ("kept", False), ("kept/x", False)]
)
def test_a_table_of_paths_that_is_added_later_reruns_its_writer_only_for_untracked_files(
    project, named, reruns
):
    project.write("in.txt", "1")
    project.pipeline(
        """
        steps:
          list:
            in: {text: in.txt}
            out: {sheet: s.csv, folder: kept/}
            run: mkdir loose kept; touch loose/x kept/x; printf 'id,file\\n1,%s\\n' NAMED > s.csv
    """.replace("NAMED", named)
    )
    project.run()
    table = 'tables:\n  t: {file: "${{ list.sheet }}", columns: [id], paths: [file]}\n'
    project.edit("pipeline.yaml", "steps:\n", table + "steps:\n  use: {each: [id], run: 'ls ${{ file }}'}\n")
    assert ("were not tracked when it ran" in project.plan()) == reruns
    assert project.run().submitted == {"use": 1} | ({"list": 1} if reruns else {})
    assert project.run().submitted == {}


def test_the_store_never_stands_in_for_a_side_effect_and_tells_of_a_force_that_differs(project):
    project.write("site.yaml", "store: store")
    project.pipeline("""
        params: {x: 1}
        steps:
          load: {kind: generator, run: "echo ${{ params.x }} > $SCRATCH/database"}
          index: {kind: generator, out: {text: t}, run: cat $SCRATCH/.cache/version > t}
          query: {after: [load], out: {text: t}, run: "cat $SCRATCH/database ${{ index.text }} > t"}
    """)
    prepare(project, version="old")
    for value in "121":
        project.run("--profile", "site.yaml", "--set", f"x={value}")
    assert project.result("query/t") == "1\nold"
    assert "warning" not in project.run("--profile", "site.yaml", "--force", "index").err
    prepare(project, version="new")
    assert "the store keeps another result" in project.run("--profile", "site.yaml", "--force", "index").err


def test_a_result_can_be_traced_after_an_output_that_it_read_was_renamed(project):
    project.pipeline("""
        steps:
          a: {out: {old: f}, run: touch f}
          b: {out: {text: t}, run: "cp ${{ a.old }} t"}
    """)
    project.run()
    project.edit("pipeline.yaml", "old", "new")
    assert "since then" in project.wf("logs", "results/b/t").out
    project.wf("report")
    assert ',"outdated",' in (project.root / "report.html").read_text()


def test_a_result_from_before_a_force_never_comes_back(project):
    project.pipeline("""
        params: {x: 1}
        steps: {call: {out: {t: t}, run: 'echo ${{ params.x }} $(cat $SCRATCH/.cache/version) > t'}}
    """)
    prepare(project, version="buggy")
    project.run()
    project.run("--set", "x=2")
    prepare(project, version="fixed")
    project.run("--set", "x=2", "--force", "call")
    assert project.run().submitted == {"call": 1} and project.result("call/t") == "1 fixed\n"


def test_a_step_that_is_added_after_another_does_not_trust_a_result_that_came_back(project):
    project.pipeline("""
        params: {x: 1}
        steps:
          load: {out: {log: l}, run: 'echo ${{ params.x }} | tee l > $SCRATCH/db'}
    """)
    assert [project.run("--set", f"x={x}").submitted for x in "121"] == [{"load": 1}, {"load": 1}, {}]
    project.wf("clean")
    project.edit(
        "pipeline.yaml",
        "steps:\n",
        "steps:\n  query: {after: [load], out: {t: t}, run: cat $SCRATCH/db > t}\n",
    )
    assert "a later attempt may have undone" in project.run().err
    assert project.result("query/t") == "1\n" and project.run().submitted == {}
