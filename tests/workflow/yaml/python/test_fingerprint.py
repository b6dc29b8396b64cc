"""Which edits to Python files change a step's digests, and which do not."""

import ast
import json
import shutil

import pytest

from workflow.model.errors import PipelineError, Position
from workflow.yaml.python.fingerprint import has_digest, tree_digest
from workflow.yaml.python.function import inspect_function

HERE = Position("pipeline.yaml", 1, 1)
STEP = """
    import functools
    from pathlib import Path

    LIMIT = 20

    def inner():
        return "inner"

    def outer():
        return inner()

    def run(out):
        return outer(), LIMIT  # a comment

    def other(out=Path("a")):
        import unused
        return "other"

    @functools.lru_cache(maxsize=2)
    def cached():
        return "cached"
"""


def digests(project, target="qc.py:run"):
    return inspect_function(target, project.root, HERE).digests


def changed_by(project, name, old, new, target="qc.py:run"):
    before = digests(project, target)
    project.edit(name, old, new)
    after = digests(project, target)
    return sorted(label for label in before | after if before.get(label) != after.get(label))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a comment", "another"),
        ("import functools", "#!/usr/bin/env python\n\n\nimport functools"),
        ("return outer(), LIMIT", "return (\n  outer(),\n  LIMIT,\n)"),
        ('"inner"', "u'in' 'ner'"),
        ("= 20", "= 0x14"),
        ("\n", "\r\n"),
        ('"other"', '"edited"'),
        ('"cached"', '"edited"'),
        ("def outer", "def added():\n    return inner()\n\ndef outer"),
    ],
)
def test_layout_comments_and_unnamed_functions_do_not_count(project, old, new):
    project.write("qc.py", STEP)
    assert changed_by(project, "qc.py", old, new) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 20", "= 30"),
        ("= 20", "= 20.0"),
        ("= 20", "= '20'"),
        ('"inner"', 'b"inner"'),
        ("run(out)", "run(out=None)"),
        ("run(out)", "run(out: int)"),
        ("import functools", "import functools, math"),
    ],
)
def test_whatever_the_function_can_reach_counts(project, old, new):
    project.write("qc.py", STEP)
    assert changed_by(project, "qc.py", old, new) == ["qc.py"]


def test_different_programs_have_different_digests():
    values = ["0", "0.0", "False", "None", "''", "b''", "...", "()", "[]", "1", "True", "f''", "[[], []]"]
    values += ["[[[]]]", "a[1:]", "a[:1]", "{**a}", "{None: a}", "f'{a}'", "f'{a!r}'", "f'{a:1}'", "9" * 400]
    programs = [f"x = {value}" for value in values]
    programs += ["from a import b", "from .a import b", "if a:\n b\n c", "if a:\n b\nc", "if a: b\nelse: c"]
    assert len({tree_digest(ast.parse(program)) for program in programs}) == len(programs)


EVERY_KIND_OF_SYNTAX = r'''
from . import a as b
import c.d

@decorate(1, k=-2.5e3)
class K(Base, metaclass=M):
    """Text é \N{DNA DOUBLE HELIX} \ud800."""
    x: "int" = 1j

async def f(a, /, b=None, *c, d: int = ..., **e) -> list[int]:
    global g
    async with a as b, c:
        return [await i async for i in b if (n := i)], {**e, 1: b"\0"}, {*c}, a[1:, ::2], lambda: (yield)

try:
    print(f"{a!r:>{width}.{2}} {b=} {{c}}" "plain" f"{d:}{e:%Y}" f"", f"{x = :3}", f"\t{f'{y}'}", u"u")
except* (A, B) as error:
    raise C from error
finally:
    del a, b.c
match a:
    case [1, *rest] | {"k": None, **rest} | K(0, x=True) if not a < b <= c:
        assert a and b or c, "why"
    case _:
        a //= 2 if b else ~3
'''


def test_the_digest_is_the_same_in_every_version_of_python():
    """A stored format. Python 3.11, 3.12 and 3.14 give this value, and a new one would rerun every step."""
    assert tree_digest(ast.parse(EVERY_KIND_OF_SYNTAX)) == "de50ecff5034458152ebc928f2a3db8b"


@pytest.mark.parametrize(
    "code",
    [
        "def run(name): return globals()[name]()",
        "def run(name): return eval(name)",
        "import sys\ndef run(name): return getattr(sys.modules[__name__], name)",
        "TABLE = {1: hidden}\ndef run(): return TABLE[1]()",
        "class A:\n def method(self): return hidden()\ndef run(): return A().method()",
        "def run(frame): return frame.query('@hidden(x) > 1')",
        "def run(f=hidden): return f()",
        "import helper\ndef run(): return helper.back()",
    ],
)
def test_a_function_that_is_reached_in_a_roundabout_way_counts(project, code):
    project.write("qc.py", f"def hidden(): return 111\n{code}\n")
    project.write("helper.py", "def back():\n import qc\n return qc.hidden()\n")
    assert changed_by(project, "qc.py", "111", "222") == ["qc.py"]


def test_a_function_that_a_decorator_registers_counts(project):
    project.write("qc.py", "ALL = []\n@ALL.append\ndef hidden(): return 111\ndef run(): return ALL[0]()\n")
    assert changed_by(project, "qc.py", "111", "222") == ["qc.py"]


@pytest.mark.parametrize(
    ("code", "helper"),
    [
        ("import helper", "helper.py"),
        ("from helper import N", "helper.py"),
        ("def late():\n import helper\nlate", "helper.py"),
        ("try:\n import helper\nexcept ImportError:\n pass", "helper.py"),
        ("import middle", "helper.py"),
        ("import lab.deep.helper", "lab/deep/helper.py"),
        ("import lab.deep.helper", "lab/__init__.py"),
        ("from lab import helper", "lab/helper.py"),
        ("from lab import *", "lab/helper.py"),
        ("from lab.relative import N", "lab/helper.py"),
    ],
)
def test_imported_modules_count_less_their_comments(project, code, helper):
    project.write("qc.py", f"{code}\ndef run(): pass\n")
    project.write("middle.py", "import helper\n")
    project.write("lab/relative.py", "from .helper import N\n")
    project.write(helper, "N = 111  # old\n")
    assert changed_by(project, helper, "old", "new") == []
    assert changed_by(project, helper, "111", "222") == [helper]


# Code that loads a module in a way that no import statement shows, by the file that it loads.
LOADED_AT_RUN_TIME = {
    "code/named.py": "helper = importlib.import_module('named')",
    "code/lab/computed.py": "helper = importlib.import_module(f'lab.{\"computed\"}')",
    "code/lib/below.py": "sys.path.append(f'{HERE}/lib')\nimport below as helper",
    "common/above.py": "sys.path.insert(0, str(HERE.parent / 'common'))\nimport above as helper",
    "../site/far.py": "site.addsitedir('ROOT/../site')\nimport far as helper",
}
PRELUDE = "import importlib, site, sys\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"


def test_a_module_loaded_at_run_time_counts_as_a_file_that_was_read(project):
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    steps = {}
    for index, (path, code) in enumerate(LOADED_AT_RUN_TIME.items()):
        project.write(path, "def run(out): out.write_text('1')\n")
        project.write(
            f"code/s{index}.py", f"{PRELUDE}{code}\nrun = helper.run\n".replace("ROOT", str(project.root))
        )
        assert list(digests(project, f"code/s{index}.py:run")) == [f"s{index}.py"]
        steps[f"s{index}"] = {"python": f"code/s{index}.py:run", "out": {"out": "n.txt"}}
    project.pipeline(json.dumps({"steps": steps}))
    # The second time, Python reads only the bytecode that the first left.
    project.run()
    project.run(*(f"--force={name}" for name in steps))
    assert project.run().submitted == {}
    for path in LOADED_AT_RUN_TIME:
        project.edit(path, "'1'", "'22'")
    plan = project.plan()
    assert [path for path in LOADED_AT_RUN_TIME if path.rpartition("/")[2] not in plan] == []
    project.run()
    assert [project.result(f"{name}/n.txt") for name in steps] == ["22"] * len(steps)


@pytest.mark.parametrize("label", ["helper.py", "lib/far.py", "../common/far.py", "ROOT/../site/far.py"])
def test_a_stored_digest_holds_until_the_module_changes(project, label):
    label = label.replace("ROOT", str(project.root))
    project.write("qc.py", STEP)
    function, stored = inspect_function("qc.py:run", project.root, HERE), tree_digest(ast.parse("N = 1"))
    assert not has_digest(function, label, stored)
    for text, holds in {"N = 1  # a comment": True, "N = 2": False, "N = (": False}.items():
        project.write(label, text)
        assert has_digest(function, label, stored) is holds


def test_a_stored_digest_holds_only_for_the_same_own_module(project):
    project.write("a.py", "import b\ndef run(): return 1\n")
    project.write("b.py", "import a\ndef run(): return 2\n")
    a, b = (inspect_function(f"{name}.py:run", project.root, HERE) for name in "ab")
    assert all(has_digest(a, *entry) for entry in a.digests.items())
    assert not any(has_digest(b, *entry) for entry in a.digests.items())


def test_only_modules_that_it_imports_count(project):
    project.write("qc.py", STEP)
    project.write("unused.py", "this is not even Python")
    assert list(digests(project)) == ["qc.py"]


def test_it_counts_which_of_the_modules_has_the_function(project):
    project.write("a.py", "import b\ndef run(): return 1\n")
    project.write("b.py", "import a\ndef run(): return 2\n")
    assert digests(project, "a.py:run") != digests(project, "b.py:run")


def test_importing_task_does_not_make_all_of_a_steps_file_count(project):
    project.write("steps.py", "from steps import Task\ndef run(task: Task): pass\ndef other(): return 111\n")
    assert changed_by(project, "steps.py", "111", "222", "steps.py:run") == []


def test_where_the_project_lies_does_not_count(project, tmp_path):
    project.write("helper.py", "N = 1\n")
    project.write("qc.py", "import helper\nrun = 1\n")
    moved = shutil.copytree(project.root, tmp_path / "much/deeper")
    assert len(digests(project)) == 2
    assert inspect_function("qc.py:run", moved, HERE).digests == digests(project)


def test_an_installed_package_counts_with_its_own_modules_and_is_not_imported(project, monkeypatch):
    project.write("../site/some_lab/__init__.py", "raise SystemExit('imported')\n")
    project.write("../site/some_lab/qc.py", "import json\nfrom . import helper\ndef run(): pass\n")
    project.write("../site/some_lab/helper.py", "N = 111\n")
    monkeypatch.syspath_prepend(project.root / "../site")
    edit = "../site/some_lab/helper.py", "111", "222"
    function = inspect_function("some_lab.qc:run", project.root, HERE)
    assert all(has_digest(function, *entry) for entry in function.digests.items())
    assert changed_by(project, *edit, "some_lab.qc:run") == ["some_lab/helper.py"]


def test_a_built_in_step_counts_by_its_version(project):
    [digest] = digests(project, "steps.builtin.table:concat").values()
    assert digest.startswith("version ")


def test_a_very_deep_expression_gives_a_digest_or_a_message(project):
    project.write("qc.py", f"def run(): return {'1+' * 500}1\n")
    assert list(digests(project)) == ["qc.py"]
    project.write("qc.py", f"def run(): return {'(' * 500}1{')' * 500}\n")
    with pytest.raises(PipelineError):
        digests(project)
