"""What is said about a function and its arguments from the source alone."""

import pytest

from workflow.model.errors import PipelineError, Position
from workflow.yaml.python.function import inspect_function
from workflow.yaml.python.signature import check_arguments

HERE = Position("pipeline.yaml", 1, 1)
WRAP = "import helper\n@helper.timed\n"


def problems(project, code, **literals):
    project.write("qc.py", code)
    function = inspect_function("qc.py:run", project.root, HERE)
    found = check_arguments(function, dict.fromkeys(literals, HERE), literals, HERE)
    return [f"{'warning' if each.warning else 'error'}: {each.message}; {each.hint}" for each in found]


@pytest.mark.parametrize(
    ("code", "arguments", "expected"),
    [
        ("def run(window): ...", {"widow": "1"}, 'no parameter "widow"; did you mean "window"?'),
        ("def run(*, window): ...", {}, 'error: run() needs the argument "window"'),
        ("def run(a, /): ...", {"a": "1"}, 'takes "a" only by position'),
        ("def run(task): ...", {"task": "1"}, "one that wf passes itself"),
        ("def run(n: int): ...", {"n": "ten"}, 'error: argument "n" must be a whole number, not "ten"'),
        ("def run(**more: 'list[float] | None'): ...", {"n": ["1", "x"]}, '"n[1]" must be a number'),
        ("import typing as t\ndef run(m: t.Literal['a', 'b']): ...", {"m": "c"}, "must be one of a, b"),
        ("def run(a): ...\ndef run(): ...", {"a": "1"}, 'error: run() has no parameter "a"'),
        ("from helper import real as run", {"n": "ten"}, 'error: argument "n" must be a whole number'),
        (WRAP + "def run(window): ...", {"widow": "1"}, 'warning: run() has no parameter "widow", unless'),
        ("def run(strict=True): ...", {"strict": "false"}, "so it gets text; declare it as strict: bool"),
        ("def run(*, cut=-0.5): ...", {"cut": "1"}, 'warning: the parameter "cut" has no annotation'),
    ],
)
def test_an_error_is_reported_once(project, code, arguments, expected):
    project.write("helper.py", "def real(n: int): ...\n")
    [problem] = problems(project, code, **arguments)
    assert expected in problem


@pytest.mark.parametrize(
    "code",
    [
        "def run(n, task, other=1): ...",
        "def run(**anything): ...",
        "def run(n='text'): ...",
        "from elsewhere import int\ndef run(n: int): ...",
        "def run(n: some.Class): ...",
        "import functools\nrun = functools.partial(print)",
        "from not_ours import run",
        "from qc import run",
        "from elsewhere import *",
        "if new:\n def run(n): ...\nelse:\n def run(): ...",
    ],
)
def test_what_may_be_right_is_let_through(project, code):
    assert problems(project, code, n="ten") == []


@pytest.mark.parametrize(
    ("target", "code", "expected"),
    [
        ("qc.py", "", "write file.py:function"),
        ("qcc.py:run", "", 'did you mean "qc.py"?'),
        ("qcc:run", "", 'did you mean "qc"?'),
        (".qc:run", "", 'there is no Python module ".qc"'),
        ("qc.py:rum", "def run(): ...", 'qc.py has no function "rum" did you mean "run"?'),
        ("qc.py:run", "def run(:", "Python syntax error"),
        ("qc.py:run", "import broken\ndef run(): ...", "broken.py:2 Python syntax error"),
        ("qc.py:run", b"def run(): '\xe9'", "not UTF-8"),
        ("qc.py:run", b"\0", "qc.py:0 "),
        ("qc.py:run", "async def run(): ...", "async function"),
        ("qc.py:run", "def run(): yield", "is a generator"),
        ("qc.py:run", "from . import broken\ndef run(): ...", "qc.py:1 a relative import needs a package"),
    ],
)
def test_a_function_that_cannot_be_called_is_an_error(project, target, code, expected):
    project.write("qc.py", code)
    project.write("broken.py", "N = 1\nreturn N\n")
    with pytest.raises(PipelineError) as caught:
        inspect_function(target, project.root, HERE)
    [problem] = caught.value.problems
    assert expected in f"{problem.position.file}:{problem.position.line} {problem.message} {problem.hint}"
