"""`on_failure: skip`."""

import pytest

PIPELINE = """
    tables: {samples: {file: samples.csv, paths: [reads]}}
    steps:
      copy: {each: [sample], out: {fq: {path: fq, temp: true}}, run: 'cp ${{ reads }} fq'}
      align:
        each: [sample]
        on_failure: skip
        retries: 1
        out: {bam: {path: bam, temp: true}}
        run: grep good ${{ copy.fq }} > bam
      count: {each: [sample], out: {n: {path: n, temp: true}}, run: 'cp ${{ align.bam }} n'}
      note: {each: [sample], out: {o: o}, run: 'cat ${{ align.bam? }} /dev/null > o'}
      gather: {out: {o: o}, run: 'echo ${{ count.sample[*] }} | cat - ${{ count.n[*] }} > o'}
      last: {after: [count], run: 'true'}
"""


@pytest.fixture
def samples(project):
    project.pipeline(PIPELINE)
    project.write("samples.csv", "sample,reads\na,a.fq\nb,b.fq\nc,c.fq\n")
    for name, text in (("a", "good a\n"), ("b", "corrupt\n"), ("c", "good c\n")):
        project.write(f"{name}.fq", text)
    return project


def test_a_failure_costs_one_sample_and_mending_it_runs_only_that_and_the_gathers(samples):
    done = samples.run("--fail-fast", status=3)
    assert done.json["state"] == "partial" and done.json["failures"][0]["tolerated"]
    assert done.json["skipped"] == {"align/b": "align/b", "count/b": "align/b"}
    assert done.counted("skipped") == {"count": 1} and done.counted("failed") == {"align": 1}
    assert "trying again" in done.err and "left out: align/b, which failed, and so count/b" in done.err
    assert samples.result("gather/o") == "a c\ngood a\ngood c\n" and samples.result("note/b/o") == ""
    assert "count/b" in samples.wf("status").out
    samples.wf("report")
    page = (samples.root / "report.html").read_text()
    assert "were skipped: count/b" in page and "outdated result" not in page

    assert samples.run(status=3).submitted == {"align": 1}
    samples.wf("clean")
    samples.write("b.fq", "good b\n")
    again = samples.run()
    assert again.submitted == dict.fromkeys(["copy", "align", "count", "note", "gather", "last"], 1)
    assert samples.result("gather/o") == "a b c\ngood a\ngood b\ngood c\n"
    assert not list(samples.root.glob("results/count/*/n"))


def test_the_earlier_results_of_what_is_skipped_do_not_stay_in_place(samples):
    samples.write("b.fq", "good b\n")
    samples.run()
    samples.write("b.fq", "corrupt\n")
    samples.run(status=3)
    assert not samples.has("count/b") and "good b" not in samples.result("gather/o")


def test_a_gather_with_nothing_left_is_skipped(samples):
    samples.write("samples.csv", "sample,reads\nb,b.fq\n")
    assert list(samples.run(status=3).json["skipped"]) == ["align/b", "count/b", "gather", "last"]


def test_adding_the_key_reruns_nothing(samples):
    samples.write("b.fq", "good b\n")
    samples.run()
    samples.edit("pipeline.yaml", "on_failure: skip", "on_failure: fail")
    assert samples.run().submitted == {}


def test_a_failure_that_is_not_tolerated_still_fails_the_run(samples):
    samples.pipeline(PIPELINE + "      bad: {run: 'false'}\n")
    assert samples.run(status=1).json["state"] == "failed"


def test_a_changed_input_is_never_tolerated(project):
    project.write("in.txt", "1")
    project.pipeline("steps: {a: {on_failure: skip, in: {x: in.txt}, run: 'echo 2 >> ${{ in.x }}'}}")
    assert project.run(status=1).json["failures"][0]["kind"] == "input"


def test_labels_that_would_slip_are_refused(samples):
    samples.edit("pipeline.yaml", "count.sample[*]", "sample[*]")
    done = samples.run(status=1)
    assert "fails if a task of" in done.err and "no longer lines up with sample[*]" in done.err
    assert not samples.has("gather")


def test_or_takes_the_other_side(project):
    project.pipeline("""
        steps:
          raw: {kind: generator, out: {x: {path: x, temp: true}}, run: echo raw > x}
          trim: {on_failure: skip, out: {x: x}, run: 'cat ${{ raw.x }} absent > x'}
          use: {out: {o: o}, run: 'cat ${{ trim.x or raw.x }} > o'}
    """)
    assert project.run(status=3).submitted == {"raw": 1, "trim": 1, "use": 1}
    assert project.result("use/o") == "raw\n"


def test_a_skipped_writer_takes_its_rows_and_their_users_with_it(project):
    project.write("a.txt", "chunk\n1\n2\n")
    project.write("b.txt", "chunk\n1\n")
    project.pipeline("""
        tables:
          samples: {glob: "{sample}.txt"}
          chunks: {file: "${{ split.sheet }}", columns: [chunk]}
        steps:
          split: {each: [sample], on_failure: skip, out: {sheet: s.csv}, run: 'cp ${{ path }} s.csv'}
          work: {each: [sample, chunk], out: {o: o}, run: 'echo ${{ task.name }} > o'}
          merge: {each: [sample], out: {o: o}, run: 'cat ${{ work.o[*] }} > o'}
          all: {out: {o: o}, run: 'cat ${{ merge.o[*] }} > o'}
    """)
    project.run()
    project.write("b.txt", "wrong\n1\n")
    assert project.run(status=3).json["skipped"] == {"split/b": "split/b", "merge/b": "split/b"}
    assert project.result("all/o").split() == ["work/a/1", "work/a/2"] and not project.has("work/b")
    project.write("b.txt", "chunk\n1\n")
    assert project.run().submitted == {}


def test_a_when_on_a_skipped_value_skips(project):
    project.pipeline("""
        steps:
          qc: {on_failure: skip, out: {bad: {type: bool}}, run: 'false'}
          use: {when: not qc.bad, run: 'true'}
    """)
    assert project.run(status=3).json["skipped"] == {"qc": "qc", "use": "qc"}


def test_a_list_before_or_that_is_partly_skipped_is_refused(samples):
    samples.edit("pipeline.yaml", "${{ count.n[*] }}", "${{ count.n[*] or reads[*] }}")
    assert "only partly there" in samples.run(status=1).err
