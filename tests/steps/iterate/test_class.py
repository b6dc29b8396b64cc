"""What is said about the class of an `iterate` step, from its source and once it runs."""

from types import ModuleType, SimpleNamespace

import pytest

from steps.attempt import Attempt, Iteration, PythonCall
from steps.iterate.algorithm import Algorithm
from steps.iterate.faults import Bug
from workflow.model.errors import Position, Problems
from workflow.yaml.python.classes import inspect_class
from workflow.yaml.python.signature import check_arguments

HERE = Position("pipeline.yaml", 1, 1)
BASE = """
from steps import Done
class Base:
    def __init__(self, n: int): ...
    def load(self, partition: int): return partition
    def initialize(self): return 0
    def map(self, data, state): return data
    @staticmethod
    def reduce(left, right): return left + right
    def update(self, state, total): return Done(total)
    def finish(self, result): print("total", result)
"""
ALONE = BASE.replace("class Base", "class Em")
NO_INIT = ALONE.replace("def __init__(self, n: int): ...", "n: int")
CHILD = "from base import Base\nclass Em(Base):\n "


def problems(project, code, n="1"):
    project.write("base.py", BASE)
    project.write("em.py", code)
    found = Problems()
    with found.collecting():
        function = inspect_class("em.py:Em", project.root, HERE, found)
        found.extend(check_arguments(function, {"n": HERE}, {"n": n}, HERE))
    return [f"{each.message}; {each.hint}" for each in (*found.errors, *found.warnings)]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (ALONE.replace("Em", "EM"), 'em.py has no class "Em"'),
        ("def Em(n): ...", "is a function, and `iterate` takes a class"),
        (
            ALONE.replace("initialize", "initialise"),
            "no method initialize(), which `iterate` needs; did you mean",
        ),
        (ALONE.replace("    def finish", "    #"), "add def finish(self, result)"),
        (ALONE.replace("self, n: int)", "self, n, more)"), 'Em() needs the argument "more"'),
        (NO_INIT, 'Em() has no parameter "n"'),
        (NO_INIT.replace("class", "@dataclass\nclass").replace("n: int\n", "n: int\n    m: int\n", 1), '"m"'),
        (CHILD + "def map(self, data): ...", "write def map(self, data, state)"),
        (CHILD + "def close(self, *, now): ...", "write def close(self)"),
        (CHILD + "async def load(self, partition): ...", "async function"),
        (CHILD + "def map(self, data, state): yield data", "generator"),
    ],
)
def test_a_mistake_is_reported_once(project, code, expected):
    [problem] = problems(project, code)
    assert expected in problem


@pytest.mark.parametrize(
    "code",
    [
        ALONE,
        CHILD + "def __init__(self, n: int): ...",
        ALONE + "    reduce = staticmethod(max)",
        "from base import Base as Em",
        NO_INIT.replace("class", "@dataclasses.dataclass(frozen=True)\nclass"),
    ],
)
def test_a_sound_class_has_its_arguments_checked(project, code):
    assert problems(project, code) == []
    assert "must be a whole number" in problems(project, code, n="ten")[0]


@pytest.mark.parametrize(
    "code",
    [
        "from installed import Model\nclass Em(Model): pass",
        "@attrs.define\nclass Em: pass",
        "Em = make_class()",
        CHILD + "pass",
        CHILD + "reduce = staticmethod(max)",
        ALONE.replace("def finish", "def other").replace("int): ...", "int): self.finish = print"),
        "from base import Base\nclass Em(Unknown, Base): pass",
        "class Em(Em): pass",
    ],
)
def test_what_only_running_could_tell_is_let_through(project, code):
    assert problems(project, code) == []


def test_wf_check_reports_a_class_and_its_arguments_together(project):
    project.write("em.py", ALONE.replace("def update", "def updat"))
    project.pipeline("steps:\n  em: {iterate: em.py:Em, partitions: [1], with: {n: ten}}")
    errors = project.errors()
    assert "no method update()" in errors
    assert "must be a whole number" in errors


def algorithm(code, **arguments):
    """Make the class `Em`, whose base class is the given code, as a task's first process would."""
    module = ModuleType("em")
    exec(f"{code}\nclass Em(Base): pass", vars(module))
    call = PythonCall("em", "Em", None, None, arguments, Iteration(["1"], 1, None, 0))
    return Algorithm(Attempt("em", "em", "", call), SimpleNamespace(load=lambda _: module), None)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (BASE.replace("initialize", "initialise"), 'did you mean to give "initialise" that name?'),
        (BASE.replace("    def finish", "    #"), "add def finish(self, result)"),
        (BASE.replace("n: int)", "n, more)"), "`out`: missing a required argument: 'more'"),
        (BASE.replace(", n: int)", ")"), "`out`: got an unexpected keyword argument 'n'"),
        (BASE.replace("int): ...", "int): len(n)"), "Em() raised TypeError"),
        (BASE.replace("data, state)", "data)"), "write def map(self, data, state)"),
        (BASE.replace("initialize(self)", "initialize()"), "write def initialize(self)"),
        (BASE + "    def close(self, *, now): ...", "write def close(self)"),
        (BASE.replace("def load", "async def load"), "load() is an async function"),
        (BASE.replace("return data", "yield data"), "map() is a generator"),
    ],
)
def test_what_a_class_inherits_is_checked_by_the_task(code, expected):
    with pytest.raises(Bug) as caught:
        algorithm(code, n="1")
    assert expected in caught.value.summary


@pytest.mark.parametrize(
    "line",
    [
        "pass",
        "reduce = staticmethod(max)",
        "map = functools.wraps(lambda self, data, state, supplied: 0)(lambda self, data, state: 0)",
    ],
)
def test_a_sound_base_class_passes(line):
    assert algorithm(f"import functools{BASE}    {line}", n="1").partitions == [1]


def test_an_edit_to_a_base_class_reruns_it_though_the_file_is_called_steps(project):
    project.write("base.py", BASE)
    project.write("steps.py", CHILD + "pass")
    project.pipeline("steps:\n  em: {iterate: steps.py:Em, partitions: [1, 2], with: {n: 1}}")
    project.run()
    project.edit("base.py", "left + right", "left - right")
    project.run()
    assert "total -1" in project.wf("logs", "em").out


def test_mistakes_that_show_only_when_it_runs_are_explained(project):
    cases = {
        "method": ("Em = type('Em', (), {'__init__': lambda self, n: None})", "Em has no method load()"),
        "inherited": (BASE.replace("data, state)", "data)") + "class Em(Base): pass", "write def map("),
        "partition": (
            ALONE.replace(": int): return", ": bool): return"),
            'argument "partition" must be true',
        ),
        "none": (ALONE.replace("return Done(total)", "pass"), "update() returned None"),
        "pickle": (ALONE.replace("return data", "return lambda: 1"), "what map() returned cannot be pickled"),
        "exit": (
            ALONE.replace("return data", "raise SystemExit('too few')"),
            "map() of 2 called sys.exit('too few')",
        ),
        "numpy": (
            "import sys\nsys.modules['numpy'] = None\nimport numpy" + ALONE,
            "pip install 'wf-engine[mpi]'",
        ),
    }
    for name, (code, _) in cases.items():
        project.write(f"em_{name}.py", code)
    steps = (f"  {name}: {{iterate: em_{name}.py:Em, partitions: [2], with: {{n: 1}}}}\n" for name in cases)
    project.pipeline("steps:\n" + "".join(steps))
    run = project.run(status=1)
    assert run.counted("failed") == dict.fromkeys(cases, 1)
    assert [said for _, said in cases.values() if said not in run.err] == []
    assert "steps/iterate" not in run.err
