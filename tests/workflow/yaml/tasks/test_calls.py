"""Sub-pipelines."""

import pytest

import workflow

QC = """
    params:
      reads: {type: file}
      genome: {type: file, default: genome.txt}
      least: {type: int, default: 20}
      mate: {type: text, optional: true}
    tables:
      chunks: {file: "${{ split.sheet }}", columns: [sample]}
    steps:
      index: {out: {i: i}, run: 'cp ${{ params.genome }} i'}
      split: {out: {sheet: s.csv}, run: '(echo sample; grep -v corrupt ${{ params.reads }}) > s.csv'}
      trim:
        each: [sample]
        with: {flag: plain}
        out: {fq: t.fq}
        run: echo ${{ sample }} ${{ params.least }} ${{ with.flag }} $(cat ${{ index.i }}) > t.fq
      join: {out: {fq: j.fq, n: {type: int}}, run: 'cat ${{ trim.fq[*] }} | tee j.fq | wc -l > n'}
      pair: {when: params.mate, out: {o: o}, run: 'echo ${{ params.mate }} > o'}
    outputs: {fq: "${{ join.fq }}", n: "${{ join.n }}", pair: "${{ pair.o }}", parts: "${{ trim.fq[*] }}"}
"""
CALLER = """
    tables: {samples: {file: samples.csv, paths: [fastq]}}
    steps:
      qc:
        pipeline: lib/qc.yaml
        each: [sample]
        with: {reads: "${{ fastq }}", least: 30, mate: "${{ mate? }}"}
      align: {each: [sample], out: {bam: a.bam}, run: "cat ${{ qc.fq }} ${{ qc.pair? }} > a.bam"}
      all: {out: {o: o}, run: "echo ${{ qc.sample[*] }} ${{ qc.n[*] }} | cat - ${{ qc.parts[*] }} > o"}
"""


@pytest.fixture
def calling(project):
    project.write("lib/qc.yaml", QC)
    project.write("lib/genome.txt", "G")
    project.pipeline(CALLER)
    project.write("samples.csv", "sample,fastq,mate\nliver,l.fq,m\nlung,u.fq,\n")
    project.write("l.fq", "x\ny\n")
    project.write("u.fq", "z\n")
    return project


def keys(project):
    return {
        name: step.each
        for name, step in workflow.load(project.root / "pipeline.yaml").frontend().steps.items()
    }


def test_a_call_runs_for_each_key_and_its_index_once(calling):
    done = calling.run()
    assert done.submitted == {
        "qc.index": 1,
        "qc.split": 2,
        "qc.trim": 3,
        "qc.join": 2,
        "qc.pair": 1,
        "align": 2,
        "all": 1,
    }
    assert calling.result("qc.trim/liver/y/t.fq") == "y 30 plain G\n" and calling.has("qc.index/i")
    assert calling.result("align/liver/a.bam") == "x 30 plain G\ny 30 plain G\nm\n"
    assert calling.result("all/o").splitlines()[0] == "liver lung 2 1" and not done.json["removed"]
    assert calling.run().submitted == {} and "nothing to do" in calling.plan()
    assert "qc.trim" in calling.wf("graph", "pipeline.yaml", "--format", "dot").out
    assert "qc.split" in calling.wf("logs", "qc.split/lung").out
    calling.wf("report")


def test_it_also_runs_alone(calling):
    calling.wf("run", "lib/qc.yaml", "--set", "reads=l.fq")
    assert calling.result("join/j.fq") == "x 20 plain G\ny 20 plain G\n"


def test_the_call_is_a_target_and_can_be_set_from_outside(calling):
    assert calling.run("qc/lung").submitted == {"qc.index": 1, "qc.split": 1, "qc.trim": 1, "qc.join": 1}
    assert "align" not in calling.run("qc").submitted
    assert calling.run("qc", "--set", "qc.least=5", "--set", "qc.trim.flag=new").submitted == {
        "qc.trim": 3,
        "qc.join": 2,
    }
    assert calling.result("qc.join/lung/j.fq") == "z 5 new G\n"
    assert calling.run("qc", "--force", "qc.index").submitted == {"qc.index": 1}


def test_on_failure_and_after_hold_for_all_of_it(calling):
    calling.edit(
        "pipeline.yaml",
        "    each: [sample]\n    with",
        "    on_failure: skip\n    after: first\n    each: [sample]\n    with",
    )
    calling.edit(
        "pipeline.yaml", "steps:", "steps:\n  first: {run: 'true'}\n  last: {after: qc, run: 'true'}"
    )
    calling.write("u.fq", "corrupt\n")
    assert list(calling.run(status=3).json["skipped"]) == ["qc.split/lung", "qc.join/lung", "align/lung"]
    assert calling.result("all/o").splitlines()[0] == "liver 2"
    assert calling.run("--force", "first", status=3).submitted.keys() >= {"qc.index", "qc.pair", "last"}


def test_when_holds_for_all_of_it(calling):
    calling.edit(
        "pipeline.yaml",
        "    each: [sample]\n    with",
        "    when: size.n > params.least and params.on\n    each: [sample]\n    with",
    )
    calling.edit("pipeline.yaml", "${{ qc.fq }}", "${{ qc.fq or fastq }}")
    calling.edit("pipeline.yaml", "[*] }}", "[*]? }}")
    calling.edit(
        "pipeline.yaml",
        "steps:",
        "params: {least: 1, on: yes}\nsteps:\n"
        "  size: {each: [sample], out: {n: {type: int}}, run: 'wc -l < ${{ fastq }} > n'}",
    )
    assert calling.run("--set", "least=5").submitted == {"size": 2, "align": 2, "all": 1}
    assert calling.run().json["removed"] == ["qc.split/lung", "qc.join/lung"]
    assert (
        calling.result("align/lung/a.bam") == "z\n" and calling.result("all/o").splitlines()[0] == "liver 2"
    )
    assert calling.run("--set", "on=no").json["totals"]["failed"] == 0
    assert calling.result("align/liver/a.bam") == "x\ny\n"


def test_calls_nest_repeat_and_take_lists(project):
    project.write(
        "inner.yaml",
        """
        params: {files: {type: list}, word: w, fixed: f}
        steps:
          once: {run: 'echo ${{ params.fixed }}'}
          own: {run: 'echo ${{ params.word }}'}
          cat: {out: {o: o}, run: '(echo ${{ params.word }}; cat ${{ params.files }}) > o'}
        outputs: {o: "${{ cat.o }}"}
        """,
    )
    project.write(
        "middle.yaml",
        """
        params: {files: {type: list}}
        tables: {ks: {values: {k: [1, 2]}}}
        steps:
          deep: {pipeline: inner.yaml, each: [k], with: {files: "${{ params.files }}", word: "k${{ k }}"}}
        outputs: {all: "${{ deep.o[*] }}"}
        """,
    )
    project.write("samples.csv", "sample,fq,k\na,1.fq,9\na,2.fq,9\nb,3.fq,9\n")
    for number in "123":
        project.write(f"{number}.fq", f"{number}\n")
    project.pipeline("""
        tables: {samples: {file: samples.csv, paths: [fq]}}
        steps:
          mid: {pipeline: middle.yaml, each: [sample], with: {files: "${{ fq[*] }}"}}
          again: {pipeline: inner.yaml, with: {files: "${{ mid.all[*, sample='a'] }}"}}
        publish:
          result.txt: ${{ again.o }}
    """)
    assert keys(project) == {
        "mid.deep.once": (),
        "mid.deep.own": ("mid:k",),
        "mid.deep.cat": ("sample", "mid:k"),
        **dict.fromkeys(["again.once", "again.own", "again.cat"], ()),
    }
    project.run()
    assert (project.root / "published/result.txt").read_text().split() == [
        "w",
        "k1",
        "1",
        "2",
        "k2",
        "1",
        "2",
    ]
    project.write("3.fq", "changed\n")
    assert project.run().submitted == {"mid.deep.cat": 2}


def test_a_private_sheet_is_given_by_a_param_or_written_by_the_caller(project):
    project.write(
        "lib/each.yaml",
        """
        params: {sheet: {type: file}}
        tables: {rows: {file: "${{ params.sheet }}", columns: [sample], where: sample != 'no'}}
        steps: {say: {each: [sample], out: {o: o}, run: 'echo ${{ sample }} > o'}}
        outputs: {all: "${{ say.o[*] }}"}
        """,
    )
    project.write("mine.csv", "Sample\np\nno\n")
    project.pipeline("""
        params: {sheet: mine.csv}
        tables: {samples: {values: {sample: [a, b]}}}
        steps:
          make: {each: [sample], out: {csv: x.csv}, run: 'printf "sample\\n%s1\\n" ${{ sample }} > x.csv'}
          fixed: {pipeline: lib/each.yaml, with: {sheet: "${{ params.sheet }}"}}
          late: {pipeline: lib/each.yaml, each: [sample], with: {sheet: "${{ make.csv }}"}}
          all: {out: {o: o}, run: 'cat ${{ fixed.all }} ${{ late.all[*] }} > o'}
    """)
    project.run()
    assert project.result("all/o").split() == ["p", "a1", "b1"] and project.has("late.say/b/b1/o")


@pytest.mark.parametrize(
    ("file", "old", "new", "complaints"),
    [
        ("pipeline.yaml", "qc.fq", "qc.trim.fq", ['has no output "trim.fq"', "`outputs`"]),
        ("pipeline.yaml", "least: 30", "lest: 30", ['no param "lest"', 'did you mean "least"']),
        ("pipeline.yaml", "least: 30", "least: many", ['cannot be "many"']),
        ("pipeline.yaml", "least: 30", "least: '${{ sample }}'", ['cannot be "liver"']),
        (
            "pipeline.yaml",
            'reads: "${{ fastq }}", ',
            "",
            ["lib/qc.yaml:2", "called from pipeline.yaml:4", "`with`"],
        ),
        ("pipeline.yaml", "${{ fastq }}", "${{ qc.fq }}", ["cycle"]),
        ("pipeline.yaml", "${{ qc.pair? }}", "${{ qc.pair }}", ["qc.pair is absent", "`when` removed it"]),
        ("pipeline.yaml", "lib/qc.yaml", "lib/absent.yaml", ["there is no pipeline lib/absent.yaml"]),
        ("pipeline.yaml", "lib/qc.yaml", "pipeline.yaml", ["call each other"]),
        ("pipeline.yaml", "pipeline:", "cpus: 2\n    pipeline:", ["has no `cpus`"]),
        ("pipeline.yaml", "pipeline:", "use:", ["call it with `pipeline`"]),
        ("pipeline.yaml", "${{ qc.fq }}", "${{ params.qc.least }}", ['there is no param "qc.least"']),
        (
            "lib/qc.yaml",
            "${{ params.genome }}",
            "${{ fastq }}",
            ["lib/qc.yaml:9", "called from", "caller's columns"],
        ),
        ("lib/qc.yaml", "${{ index.i }}", "${{ align.bam }}", ['there is no step "qc.align"']),
        ("lib/qc.yaml", "${{ join.fq }}", "${{ join.fqs }}", ['did you mean "fq"']),
        ("lib/qc.yaml", "${{ split.sheet }}", "${{ params.reads }}", ["must be known before the run"]),
    ],
)
def test_mistakes_show_before_a_run(calling, file, old, new, complaints):
    calling.edit(file, old, new)
    errors = calling.errors()
    assert [complaint for complaint in complaints if complaint not in errors] == []


def test_calls_that_multiply_are_refused(project):
    for depth in range(30):
        call = f"{{pipeline: {depth + 1}.yaml}}"
        project.write(f"{depth}.yaml", f"steps: {{a: {call}, b: {call}}}")
    project.write("30.yaml", "steps: {a: {run: ls}}")
    project.pipeline("steps: {a: {pipeline: 0.yaml}}")
    assert "over the limit of 1,000 calls" in project.errors()


def test_labels_stay_in_step_from_one_call_into_another(calling):
    calling.write(
        "lib/table.yaml",
        """
        params: {names: {type: list}, counts: {type: list}, words: [default]}
        steps: {t: {out: {o: o}, run: 'echo ${{ params.names }} ${{ params.counts }} ${{ params.words }} > o'}}
        """,
    )
    given = "{names: '${{ qc.sample[*] }}', counts: '${{ qc.n[*] }}', words: '${{ nothing[*]? }}'}"
    calling.edit("pipeline.yaml", "paths: [fastq]", "paths: [fastq], optional: [nothing]")
    calling.edit("pipeline.yaml", "steps:", f"steps:\n  table: {{pipeline: lib/table.yaml, with: {given}}}")
    calling.edit("pipeline.yaml", "    pipeline: lib/qc", "    on_failure: skip\n    pipeline: lib/qc")
    calling.write("l.fq", "corrupt\n")
    calling.run(status=3)
    assert calling.result("table.t/o") == "lung 1 default\n"


def test_values_cannot_label_a_list_with_gaps(calling):
    calling.edit("pipeline.yaml", "${{ qc.sample[*] }} ${{ qc.n[*] }}", "${{ qc.n[*] }} ${{ qc.pair[*]? }}")
    assert "no longer lines up with qc.n[*]" in calling.run(status=None).err
