"""Sheets with no header, with row names, repeated columns, brackets or totals; and files of params."""

import pytest

import workflow
from workflow.model.errors import PipelineError


@pytest.fixture
def rows(project):
    """Load a sheet, and return what a step sees of columns a and b, or the error."""

    def rows(sheet, keys=""):
        project.write("sheet", sheet.encode())
        path = project.pipeline(f"""
            tables: {{t: {{file: sheet, {keys}}}}}
            steps: {{s: {{each: [a], with: {{b: "${{{{ b? }}}}"}}, run: "true"}}}}
        """)
        try:
            tasks = workflow.load(path).frontend().steps["s"].tasks.values()
        except PipelineError as error:
            return str(error)
        return [(*task.key, task.value("with.b")) for task in tasks]

    return rows


BARE, NAMED = "header: false, columns: [a, b]", "rename: {a: ''}"
XY = [("x", "1"), ("y", "2")]


@pytest.mark.parametrize(
    ("sheet", "keys", "expected"),
    [
        ("x\t1\ny\t2\n", BARE, XY),
        ("# a note\nx,1,more\ny,2,more\n", BARE, XY),
        ("x  1\ny 2\n", BARE, XY),
        ("x y\t1\n", BARE, [("x y", "1")]),
        ("", BARE, []),
        (",b\nx,1\ny,2\n", NAMED, XY),
        ('"b"\n"x"\t1\n"y"\t2\n', NAMED, XY),
        ('"b"\t"c"\n"x"\t1\t\n"y"\t2\t\n', NAMED, XY),
        ('"a"\t"b"\t"c"\n"1"\t"x"\t1\t\n"2"\t"y"\t2\t\n', "rename: {row: ''}", XY),
        ("a,note,note,b\nx,p,q,1\ny,p,q,2\n", "", XY),
        ('a,c,d,b\nx,"[18,30)","(20,25]",1\ny,"[a","b]",2\n', "", XY),
        ('a,c,b\n"x",[a(1).fq,b.fq],1\ny,"[a,b], [c,d]",2\n', "", XY),
        ("a,b,c\nx,1,p\ny,2,q\nTotal,3,\n", "", XY),
        ("a;b\nx;1,5\ny;20\nSum;21,5\n", "", [("x", "1,5"), ("y", "20")]),
        ("a,b\nx,1\ntotal,7\n", "", [("x", "1"), ("total", "7")]),
        ("a\xa0,b\n\xa0x\xa0,1\ny,2\xa0\n", "", XY),
    ],
)
def test_a_sheet_is_read_right(rows, sheet, keys, expected):
    assert rows(sheet, keys) == expected


@pytest.mark.parametrize(
    ("sheet", "keys", "cause"),
    [
        ("a,b\nx,1\n", BARE, "this line is a header"),
        ("x,1\ny\n", BARE, "sheet:2: this row has 1 cell"),
        ("x,1\n", "header: false", "from `columns`"),
        (",b\nx,1\n", "", "rename: {NAME: ''}"),
        ('"a"\t"b"\t"c"\n"1"\t"x"\t1\t\n"2"\t"y"\t2\t\n', "", "columns may be shifted"),
        ('"a"\t"b"\n"1"\t"x"\t1\n', "", "rename: {NAME: ''}"),
        ("a,b\nx,1\n", NAMED, "first column that has no name"),
        ("a,b,b\nx,1,2\n", "", 'both called "b"'),
        ("a,c,d,b\nx,[18,30),(20,25],1\n", "", "this row has 6 cells"),
        ("a,b\nx,1\ny,2\nTotal,\n", "", "looks like a row of totals"),
        ("a,b,c\nx,40%,p\ny,61%,q\nTotal,100%,-\n", "", "looks like a row of totals"),
        ("a,b\nx,100\ny,200\nTotal,300\nMean,150\n", "", "looks like a row of totals"),
        ("a,b\nx,1\n", "base: .", "only for the `paths`"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(rows, sheet, keys, cause):
    assert cause in rows(sheet, keys)


def test_paths_may_start_from_the_project(project):
    project.write("data/a.fq", "reads")
    project.write("config/units.tsv", "sample\tfq\ns\tdata/a.fq\n")
    project.pipeline("""
        tables: {t: {file: config/units.tsv, paths: [fq]}}
        steps: {a: {each: [sample], out: {o: o}, run: "cp ${{ fq }} o"}}
    """)
    assert "`base: .`" in project.errors()
    project.edit("pipeline.yaml", "[fq]", "[fq], base: .")
    project.run()
    assert project.result("a/s/o") == "reads"


def test_a_repeated_column_is_not_joined_on(project):
    project.write("s.csv", "a,id,id\nx,1,2\n")
    project.pipeline("""
        tables: {t: {file: s.csv}, u: {values: {id: [1]}}}
        steps: {s: {each: [a], run: "true"}}
    """)
    assert 'on "id", which it has twice' in project.errors()


PARAMS = """
    params: {a: {optional: true, default: A}, b: B, c: [C], d: D}
    steps:
      s: {out: {o: o}, run: "printf '<%s>' ${{ params.a? }} ${{ params.b }} ${{ params.c }} ${{ params.d }} > o"}
"""


def test_later_files_win_and_null_is_unset(project):
    project.pipeline(PARAMS)
    project.write("lab.yaml", "{b: lab, c: [x, ~], d: lab}")
    project.write("study.json", '{"a": null, "b": null, "d": "null"}')
    project.write("site/one.yaml", "{store: store, queue: q, steps: {s: {cpus: 2, memory: 1G}}}")
    project.write("two.yaml", "{queue: null, steps: {s: {cpus: 1}}}")
    project.run("--params", "lab.yaml", "--params", "study.json", "--profile", "site/one.yaml")
    assert project.result("s/o") == "<B><x><null>"
    assert project.wf("clean", "-n").out == ""
    site = workflow.load(
        project.root / "pipeline.yaml", profile=[project.root / "site/one.yaml", project.root / "two.yaml"]
    ).site
    assert (site.store, site.profile.queue) == (f"{project.root}/site/store", None)
    assert [site.steps.section("s").text(key) for key in ("cpus", "memory")] == ["1", "1G"]


def test_the_api_takes_python_values(project):
    path = project.pipeline(PARAMS)
    workflow.run(
        workflow.load(path, {"a": None, "b": 2.5, "c": [21, "x y"]}), results=project.root / "results"
    )
    assert project.result("s/o") == "<2.5><21><x y><D>"
    for wrong in ({"b": [1, 2]}, {"b": {"k": 1}}, {"c": {1, 2}}):
        with pytest.raises(PipelineError, match="param"):
            workflow.load(path, wrong)


@pytest.mark.parametrize(
    ("when", "kept"), [("a >= params.least", "10 11"), ("a > b", "10"), ("a < again", "10/9 10/11 11/9")]
)
def test_numbers_are_ordered_as_numbers_unless_cells_are_being_paired(project, when, kept):
    path = project.pipeline(f"""
        params: {{least: 10}}
        tables:
          t: {{values: [{{a: 9, b: 10}}, {{a: 10, b: 9}}, {{a: 11, b: 100}}]}}
          u: {{values: {{again: [9, 10, 11]}}}}
        steps: {{s: {{each: [a{", again" * ("again" in when)}], when: {when}, run: "true"}}}}
    """)
    assert ["/".join(key) for key in workflow.load(path).frontend().steps["s"].tasks] == kept.split()
