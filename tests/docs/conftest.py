"""Following a page of the manual as its reader would.

A block that comes straight after "`NAME`:" is saved as that file. In a `console` block each `$` line is run. It must exit
with 0, or as its "# exits with N" says, and print the lines under it, if there are any; `...` matches whatever is left out.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import WF

BLOCK = re.compile(r"(?:`(?P<file>[^`\n]+)`:\n\n)?^```(?P<kind>\w+)\n(?P<text>.*?)^```$", re.M | re.S)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)


def as_pattern(shown):
    return "".join(
        r"(?:.*\n)*" if line == "..." else re.escape(line).replace(re.escape("..."), ".*") + "\n"
        for line in shown.splitlines()
    )


def type_command(command, shown, folder, env):
    done = subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env=env,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=240,
    )
    seen = f"$ {command}\n{done.stdout}"
    stated = re.search(r"# exits with (\d+)$", command)
    assert done.returncode == (int(stated[1]) if stated else 0), seen
    assert "warning:" not in done.stdout or "warning:" in shown, seen
    assert not shown or re.fullmatch(as_pattern(shown), done.stdout), f"{seen}\nThe page shows:\n{shown}"


@pytest.fixture
def follow(project):
    def follow(text):
        env = project.env | {"PATH": f"{Path(WF).parent}{os.pathsep}{project.env['PATH']}"}
        folder, compared = project.root, 0
        for block in BLOCK.finditer(text):
            if block["kind"] == "console":
                for command, shown in COMMAND.findall(block["text"]):
                    type_command(command, shown, folder, env)
                    compared += bool(shown)
                    if command.startswith("cd "):
                        folder /= command.removeprefix("cd ")
            elif block["file"]:
                project.write(folder / block["file"], block["text"])
        assert compared, "the example shows no result"

    return follow
