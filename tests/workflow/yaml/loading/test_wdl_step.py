"""`use: file.wdl#Task`."""

import re

import pytest

import workflow

TASKS = """
    version 1.1
    struct Group { String id  Int lane }
    task Cut {
      input { Array[File]+ texts  File? extra  Int lines = 1  Boolean loud = false  Group group }
      command <<<
        cat ~{sep(" ", texts)} ~{extra} | head -n ~{lines} | ~{if loud then "tr a-z A-Z" else "cat"} > top
        split -l 1 top part
      >>>
      runtime { cpu: 1  memory: "~{100 * lines} MiB" }
      output { File top = "top"  Array[File] parts = glob("part*")  String said = "~{group.id}.~{group.lane + 1}" }
    }
"""


def test_a_task_takes_and_gives_as_a_step_does(project):
    project.write("tasks.wdl", TASKS)
    project.pipeline("""
        tables: {samples: {values: {s: [x, y]}}}
        steps:
          make: {each: [s], out: {o: o.txt}, run: "echo ${{ s }} > o.txt"}
          cut:
            use: tasks.wdl#Cut
            in: {texts: "${{ make.o[*] }}"}
            with: {lines: 2, loud: true, group: {id: "007", lane: 1}}
          end: {out: {o: o}, run: "echo ${{ cut.said }} $(cat ${{ cut.top }} ${{ cut.parts }}) > o"}
    """)
    project.run()
    assert project.result("end/o") == "007.2 X Y X Y\n"
    assert project.wf("tasks", "cut", "--json").json[0]["memory_mb"] == 200
    project.edit("tasks.wdl", "100 *", "150 *")
    assert not project.run().submitted
    project.edit("tasks.wdl", "150 * lines", "ceil(size(texts))")
    assert "give the step `memory`" in project.wf("check", "pipeline.yaml").err
    project.edit("tasks.wdl", "lane + 1", "lane + 2")
    assert project.run().submitted == {"cut": 1, "end": 1}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("#Cut", "#Cutt", 'no task "Cutt".*Cut'),
        ("lines: 2", "line: 2", 'no input "line".*lines'),
        ("lines: 2", "lines: two", "input lines is wrong"),
        ("lines: 2", "extra: a.txt", "move it to `in`"),
        ("lane: 1", "lan: 1", 'no member "lan"'),
        ("texts: [a.txt]", "extra: a.txt", r"needs a value for texts \(Array\[File\]\+\)"),
        ("texts: [a.txt]", "texts: [a.txt], loud: a.txt", "takes no file"),
        ("    with", "    out: {top: mine.txt}\n    with", "is given a path"),
    ],
)
def test_a_step_is_held_to_the_tasks_types(project, old, new, said):
    project.write("tasks.wdl", TASKS)
    project.write("a.txt", "")
    text = "steps:\n  cut:\n    use: tasks.wdl#Cut\n    in: {texts: [a.txt]}\n"
    text += "    with: {lines: 2, group: {id: a, lane: 1}}\n"
    with pytest.raises(workflow.PipelineError, match=re.compile(rf"pipeline.yaml:\d.*{said}", re.S)):
        workflow.load(project.pipeline(text.replace(old, new)))
