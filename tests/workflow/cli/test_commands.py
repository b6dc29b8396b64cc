"""Help, completion and colour."""

import os
import pty
import re
import shlex
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest
from click.testing import CliRunner

from harness import WF, need_tools
from workflow.cli import wf

PIPELINE = """
params:
  genome: {type: text, default: hg38}
tables:
  samples: {values: {sample: [liver, lung]}}
steps:
  align: {each: [sample], run: "true"}
  annotate: {run: "true"}
  call: {run: "true"}
"""


def test_version():
    assert version("wf-engine") in CliRunner().invoke(wf, ["--version"]).output


@pytest.mark.parametrize("name", wf.commands)
def test_help_has_examples_that_the_command_accepts(name):
    shown = CliRunner().invoke(wf, [name, "--help"]).output
    examples = re.findall(rf"^ +wf {name} (.*?) *[>|#]", shown.partition("Examples:")[2], re.M)
    assert examples
    for example in examples:
        wf.commands[name].make_context(name, shlex.split(example))


def test_help_and_run_leave_the_heavy_imports_alone(project):
    project.pipeline(PIPELINE)
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"

    def imported(*words):
        return set(re.findall(r"\| +(\w+)$", project.wf(*words).err, re.M))

    assert imported("--help") & {"click", "networkx", "rich", "yaml", "jinja2", "rocrate"} == {"click"}
    assert imported("run", "pipeline.yaml") & {"yaml", "jinja2", "rocrate"} == {"yaml"}


def test_bash_completes_commands_steps_params_and_tasks(project):
    project.pipeline(PIPELINE)
    project.write("broken.yaml", "steps: [")
    project.run("-o", "out")
    expected = {
        "wf gr": "graph",
        "wf run pipeline.yaml a": "align annotate",
        "wf plan pipeline.yaml align --force c": "call",
        "wf run -o out pipeline.yaml --set g": "genome=",
        "wf run broken.yaml a": "",
        "wf logs -o out a": "align annotate",
        "wf logs -o out align/l": "align/liver align/lung",
        "wf run pip": "compopt -o default",
    }
    script = """
        eval "$(wf completion bash)"
        compopt() { COMPREPLY=(compopt "$@"); }
        for line; do
          COMP_WORDS=($line) COMPREPLY=(); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
          _wf_completion wf; echo "${COMPREPLY[*]}"
        done
    """
    env = project.env | {"PATH": f"{Path(WF).parent}:{project.env['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", script, "-", *expected], cwd=project.root, env=env, capture_output=True, text=True
    )
    assert (dict(zip(expected, done.stdout.splitlines(), strict=True)), done.stderr) == (expected, "")


def test_zsh_takes_its_script(project):
    need_tools("zsh")
    project.write("completion.zsh", project.wf("completion", "zsh").out)
    script = "autoload -U compinit; compinit -uD; source ./completion.zsh; echo $_comps[wf]"
    assert subprocess.check_output(["zsh", "-fc", script], cwd=project.root, text=True) == "_wf_completion\n"


def on_a_terminal(project, **variables):
    ours, theirs = pty.openpty()
    env = {"PATH": project.env["PATH"], "TERM": "xterm-256color", "LANG": "C.UTF-8", **variables}
    process = subprocess.Popen(
        [WF, "run", "pipeline.yaml"], cwd=project.root, env=env, stdin=theirs, stderr=theirs
    )
    os.close(theirs)
    written = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(1 << 16):
            written += chunk
    assert process.wait() == 1
    return written.decode()


def test_no_color_keeps_the_live_table_and_drops_its_colours(project):
    project.pipeline("""
        tables:
          samples: {values: {sample: ["<script>", "=1+1"]}}
        steps:
          one: {each: [sample], run: 'echo [red]${{ sample }}[/red]; false'}
    """)
    colour = re.compile(r"\x1b\[(\d+;)*[349][0-8][;m]")
    assert colour.search(on_a_terminal(project))
    plain = on_a_terminal(project, NO_COLOR="1")
    assert "progress" in plain and not colour.search(plain)
    assert re.search(r"\[red\](<script>|=1\+1)\[/red\]", plain)
