"""The versions of the programs that steps name in `tools`. A run only notes which files they were."""

import os
import re
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from workflow.state.journal import Journal

_PATIENCE_SECONDS = 3
_MOST_BYTES = 1 << 14
_VERSION = re.compile(r"\d+\.\d+")
_WANTS_SUBCOMMAND = re.compile(r"(unrecogni[sz]ed|unknown|invalid) (sub)?command", re.IGNORECASE)


@dataclass
class Tool:
    name: str
    path: str
    mtime_ns: int
    steps: list[str] = field(default_factory=list)
    version: str = ""
    # Why there is no version.
    doubt: str = ""


def tools_of(journal: Journal) -> list[Tool]:
    tools: dict[tuple[str, str, int], Tool] = {}
    for step, line in journal.tools.items():
        for name, file in line.files.items():
            tools.setdefault((name, *file), Tool(name, *file)).steps.append(step)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(_identify, tools.values()))
    return [tools[key] for key in sorted(tools)]


def _identify(tool: Tool) -> None:
    try:
        if os.stat(tool.path).st_mtime_ns != tool.mtime_ns:
            tool.doubt = "the file has changed since it ran"
            return
        status, lines = _ask(tool.path, "--version")
        if status and any(map(_WANTS_SUBCOMMAND.search, lines)):
            # Such as bwa, which run bare prints its usage. Any other might take that as the word to start work.
            status, lines = _ask(tool.path)
        labelled = re.compile(rf"\s*(version|{re.escape(tool.name)}):? +v?\d+\.\d", re.IGNORECASE)
        stated = [line for line in lines if labelled.match(line) or (status == 0 and _VERSION.search(line))]
        tool.version, tool.doubt = (stated[0].strip()[:120], "") if stated else ("", "--version gave none")
    except subprocess.TimeoutExpired:
        tool.doubt = "--version did not answer in time"
    except OSError as error:
        tool.doubt = f"it cannot be run here: {error.strerror}"


def _ask(*command: str) -> tuple[int, list[str]]:
    # In a folder of its own, in case it takes the option for the name of an output.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, tempfile.TemporaryFile() as said:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=said,
            stderr=said,
            cwd=folder,
            start_new_session=True,
        )
        try:
            status = process.wait(_PATIENCE_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        said.seek(0)
        return status, said.read(_MOST_BYTES).decode(errors="replace").splitlines()
