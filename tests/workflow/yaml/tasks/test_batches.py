"""Binding all of a step's tasks at once gives what binding each would."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workflow
from workflow.model.names import task_name, task_names
from workflow.model.task import tasks_in
from workflow.yaml.tasks.binding import Binder

SHEETS = {
    "plain": "sample,genome,control,file\na,g1,b,a.fq\nb,g2,b,b.fq\n",
    "lanes": "sample,genome,control,file\na,g1,b,a.fq\na,g1,b,a2.fq\nb,g2,a,b.fq\n",
    "gaps and lists": "sample,genome,control,file\na,g1,,a.fq;b.fq\nb,g1,a,\n",
    "odd names": "sample,genome,control,file\n.a/ä,o,b,a.fq\nb,g2,b,b.fq\n",
}
KEYS = [
    'run: "cat ${{ file }} ${{ first.o }} ${{ index.o }} ${{ params.p }} ${{ task.cpus }}"',
    'run: "cat ${{ file? }} ${{ control or params.p }} ${{ params.empty or sample }}"',
    'run: "cat ${{ first.o }} ${{ first.o[sample=control] }}"',
    'run: "cat ${{ in.a }} ${{ in.b }}", in: {a: "${{ sample }}.fq", b: "${{ first.o }}"}',
    'run: "echo > ${{ out.x }}", out: {x: "${{ genome }}", y: o}, env: {A: "${{ genome }}-x", B: b}',
    'run: "echo ${{ with.w }}", with: {w: "${{ first.o }}.bai"}',
    'run: "echo $(( ${{ genome }} ))"',
    'run: "cat ${{ file }}", when: "genome == \'g1\'"',
]


def described(path):
    try:
        steps = workflow.load(path).frontend().steps
    except workflow.PipelineError as error:
        return str(error)

    def text(value):
        if hasattr(value, "task"):
            return value.task.name, value.output
        parts = getattr(value, "parts", value)
        return [*map(text, parts.items)] if hasattr(parts, "items") else parts

    return [
        (task.name, task.rank, [*map(text, task.values)], {one.name for one in tasks_in(task.needs)})
        for step in steps.values()
        for task in step.tasks.values()
    ]


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("sheet", SHEETS)
def test_the_values_and_errors_are_the_same(project, monkeypatch, sheet, keys):
    project.write("s.csv", SHEETS[sheet])
    path = project.pipeline(f"""
        params: {{p: x, empty: ""}}
        tables: {{s: {{file: s.csv, paths: [file]}}}}
        steps:
          index: {{each: [genome], out: {{o: o}}, run: "echo ${{{{ genome }}}} > o"}}
          first: {{each: [sample], out: {{o: o}}, run: "echo > o"}}
          it: {{each: [sample], {keys}}}
    """)
    answers, real = {}, Binder.bind_all
    monkeypatch.setattr(Binder, "bind_all", lambda self, tasks: answers.setdefault(self, real(self, tasks)))
    together = described(path)
    assert any(answers.values()) and (sheet != "plain" or keys != KEYS[0] or all(answers.values()))
    monkeypatch.setattr(Binder, "bind_all", lambda *_: False)
    assert described(path) == together


@given(st.lists(st.tuples(*[st.text("a.,/ é", min_size=1, max_size=3) | st.just("a" * 201)] * 2), max_size=3))
def test_names_are_the_same(keys):
    assert task_names("s", keys) == [task_name("s", key) for key in keys]
