"""Tables from many sheets; `where`, `unique` and `choices`; and `--where`."""

import pytest

import workflow

SAY = "steps: {say: {each: [sample], run: 'echo ${{ sample }}'}}\n"


def tasks(project, step="say"):
    return [
        task.name
        for task in workflow.load(project.root / "pipeline.yaml").frontend().steps[step].tasks.values()
    ]


def test_many_sheets_are_one_table(project):
    project.write("runs/F10/sheet.csv", "fastq;Sample;note\nx.fq;a;late\n")
    project.write("runs/F9/sheet.csv", "sample,fastq\na,x.fq\nb,y.fq\n")
    for path in ("F10/x", "F9/x", "F9/y"):
        project.write(f"runs/{path}.fq", f"{path}\n")
    project.pipeline("""
        tables:
          reads: {files: "runs/{flowcell}/sheet.csv", paths: [fastq], number: {lane: [sample]}}
        steps:
          say: {each: [sample], out: {o: o}, run: 'echo ${{ flowcell[*] }} ${{ lane[*] }} | cat - ${{ fastq[*] }} > o'}
    """)
    project.run()
    assert project.result("say/a/o") == "F9 F10 1 2\nF9/x\nF10/x\n"
    (project.root / "runs/F10/x.fq").unlink()
    assert "runs/F10/sheet.csv:2" in project.errors()


def test_a_list_of_sheets_may_come_from_a_param(project):
    project.write("1.csv", "sample\na\n")
    project.write("2.csv", "sample\nb\n")
    project.pipeline("params: {more: [2.csv]}\ntables: {t: {files: [1.csv, '${{ params.more }}']}}\n" + SAY)
    assert tasks(project) == ["say/a", "say/b"]
    assert "named twice" in project.errors("--set", "more=./1.csv")
    project.write("2.csv", "sampel\nb\n")
    assert 'it has "sampel"' in project.errors()


def test_an_optional_column_may_be_missing_but_not_misspelt(project):
    project.write("s.csv", "sample,notes\na,x\n")
    project.pipeline("""
        tables: {t: {file: s.csv, optional: [strand], choices: {strand: [forward]}}}
        steps: {say: {each: [sample], out: {o: o}, run: "echo ${{ strand or 'auto' }} > o"}}
    """)
    assert "warning" not in project.run().err and project.result("say/a/o") == "auto\n"
    project.write("s.csv", "sample,strnd\na,forward\n")
    assert 'lacks the optional column "strand", but has "strnd"' in project.errors()


def test_where_drops_the_rows_that_joined_only_to_those_it_drops(project):
    project.write("samples.csv", "sample,status,genome\na,ok,g1\nb,failed,g2\nc,failed,g1\nd,failed,g1\n")
    project.write("lanes.csv", "sample,fastq\na,a.fq\nb,absent.fq\nc,absent2.fq\n")
    project.write("a.fq", "")
    project.pipeline("""
        tables:
          lanes: {file: lanes.csv, paths: [fastq]}
          samples: {file: samples.csv, where: status != 'failed'}
          genomes: {values: {genome: [g1, g2]}}
        steps:
          say: {each: [sample], run: 'cat ${{ fastq }}'}
          index: {each: [genome], run: 'true'}
    """)
    assert (tasks(project), tasks(project, "index")) == (["say/a"], ["index/g1"])
    assert "warning" not in project.wf("check", "pipeline.yaml").err


def test_where_keeps_the_numbers_of_the_other_rows(project):
    project.write("s.csv", "sample,bad\na,yes\na,no\n")
    project.pipeline(
        "tables: {t: {file: s.csv, number: {lane: [sample]}, where: not bad}}\n"
        + SAY.replace("[sample]", "[sample, lane]")
    )
    assert tasks(project) == ["say/a/2"]


def test_where_holds_for_tables_that_a_step_writes(project):
    project.pipeline("""
        tables:
          samples: {values: {sample: [a, b, c]}, where: sample != 'c'}
          found: {file: "${{ look.sheet }}", columns: [sample, size], where: size > 5}
        steps:
          look: {out: {sheet: s.csv}, run: 'printf "sample,size\\na,10\\nb,2\\nc,9\\n" > s.csv'}
          say: {each: [sample, size], run: 'true'}
          use: {each: [sample], run: 'echo ${{ size }}'}
    """)
    assert project.run().submitted == {"look": 1, "say": 1, "use": 1} and project.has("say/a/10")


@pytest.mark.parametrize(
    ("keys", "rows", "complaint"),
    [
        ("unique: [sample]", "a,1,x.fq,\na,2,y.fq,", 's.csv:3: sample "a" is also on line 2'),
        (
            "unique: [[sample, lane]]",
            "a,1,x.fq,\na,2,y.fq,\na,1,z.fq,",
            's.csv:4: sample "a", lane "1" is also',
        ),
        ("unique: [r1]", "a,1,x.fq,\nb,1,./x.fq,", "the file ./x.fq is also on line 2"),
        ("unique: [r1, r2]", "a,1,x.fq,x.fq", "the file x.fq is twice in this row"),
        ("unique: [smple]", "a,1,x.fq,", 'did you mean "sample"'),
        ("choices: {lane: [1, 2]}", "a,1,x.fq,\nb,,y.fq,\nc,3,z.fq,", 's.csv:4: lane cannot be "3"'),
        ("where: lane == one", "a,1,x.fq,", "for text, write 'one'"),
        ("where: lane > 1", "a,one,x.fq,", "not a number"),
    ],
)
def test_rules_are_checked(project, keys, rows, complaint):
    project.write("s.csv", f"sample,lane,r1,r2\n{rows}\n")
    project.pipeline(f"tables: {{t: {{file: s.csv, paths: [r1, r2], {keys}}}}}\n{SAY}")
    assert complaint in project.errors()


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ("a,x.fq,,g.fa\nb,x.fq,,g.fa", "also on line 2"),
        ("a,x.fq,x.fq,g.fa", "twice in this row"),
        ("a,x.fq,,g.fa\nb,y.fq,,g.fa", ""),
    ],
)
def test_reads_that_repeat_get_a_warning_and_a_reference_does_not(project, rows, warning):
    project.write("s.csv", f"sample,r1,r2,genome\n{rows}\n")
    project.pipeline(f"tables: {{t: {{file: s.csv, paths: [r1, r2, genome]}}}}\n{SAY}")
    found = [one.message for one in workflow.load(project.root / "pipeline.yaml").warnings]
    assert found == ([f"the file x.fq is {warning}"] if warning else [])


def test_the_where_option_picks_targets_and_never_shrinks_a_gather(project):
    project.write("s.csv", "sample,project,fq\na,Smith,a.fq\nb,Smith,b.fq\nc,Jones,absent.fq\n")
    project.write("a.fq", "chunk\n1\n")
    project.write("b.fq", "chunk\n1\n2\n")
    project.pipeline("""
        tables:
          t: {file: s.csv, paths: [fq]}
          chunks: {file: "${{ split.sheet }}", columns: [chunk]}
        steps:
          index: {out: {i: i}, run: touch i}
          split: {each: [sample], out: {sheet: s.csv}, run: 'cat ${{ index.i }} ${{ fq }} > s.csv'}
          work: {each: [sample, chunk], out: {o: o}, run: touch o}
          lab: {each: [project], run: 'cat ${{ work.o[*] }}'}
          all: {run: 'cat ${{ split.sheet[*] }}'}
    """)
    assert project.run("--where", "sample == 'a'").submitted == {"index": 1, "split": 1, "work": 1}
    assert "lab/Jones" not in project.plan("--where", "project == 'Smith'")
    assert project.run("split", "--where", "project == 'Smith'").submitted == {"split": 1}
    assert project.run("--where", "project == 'Smith'").submitted == {"work": 2, "lab": 1}
    assert "chooses no task" in project.run("split", "--where", "project == 'smith'", status=2).err
    assert "for text, write 'Smith'" in project.run("--where", "project == Smith", status=2).err
    assert "absent.fq" in project.run(status=2).err
