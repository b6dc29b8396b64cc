"""What `task.mpi` runs: `python -m steps.mpi.start WORLD [COMMAND...]` starts the site's launcher and watches it.

The launch line is made this late because it depends on the program, and on what the script has exported.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from steps.attempt import STATUS, Program
from steps.mpi.launchers import Family, choose, launch_line, library_of
from steps.mpi.placement import MpiError
from steps.mpi.prepare import World
from steps.observing.watch import RANK_LOG, SEEN
from steps.processes import OF_ONE_HOST
from steps.status import RANKS_SUFFIX

# Each node and launcher has its own values of these, which are neither passed nor removed.
_OF_THE_NODE = re.compile(
    rf"{OF_ONE_HOST}|JOB_ID|NSLOTS|NHOSTS|QUEUE|PE|PE_HOSTFILE"
    r"|(SGE|SLURM|SLURMD|OMPI|OPAL|PRTE|PMI|PMIX|HYDRA|MPIR|I_MPI)_\w+"
)
_ALWAYS_PASSED = re.compile(r"PATH|LD_LIBRARY_PATH|HOME|USER|LOGNAME|WF_\w+")
# A program that finds no launcher of its own kind would run alone, as rank 0 of 1, and succeed.
# These make it fail in MPI_Init.
_NEVER_ALONE = {
    Family.OPEN_MPI: "export PMI_FD=${PMI_FD:-999}",
    Family.HYDRA: "export OMPI_MCA_pml=none_because_the_launcher_is_of_MPICH",
    Family.SRUN: "export PMI_FD=${PMI_FD:-999}",
}
# How long a launcher has to end by itself, then after SIGTERM, and how long ranks have after that.
_TO_NOTICE, _TO_END, _TO_TIDY = 3.5, 4.0, 2.0
# Ranks end when their script is gone, so it must go even if this process is killed.
_REMOVE_AT_EXIT = 'trap "" HUP INT TERM; read -r; rm -f "$0"'


def passed_names(world: World, program: Program) -> list[str]:
    """Return the names of the variables that a program's ranks inherit."""
    chosen = world.mpi.pass_env if program.pass_env is None else program.pass_env
    named = {*world.declared, *(() if chosen == "all" else chosen)}
    return [
        name
        for name in os.environ
        if name in named
        or _ALWAYS_PASSED.fullmatch(name)
        or (chosen == "all" and not _OF_THE_NODE.fullmatch(name))
    ]


def write_script(
    path: str, world: World, programs: Sequence[Program], family: Family, rank_variable: str
) -> None:
    """Write the script through which every rank starts, so that all launchers give it the same surroundings."""
    settings = {
        "folder": os.path.dirname(path),
        "statuses": f"{world.folder}/{STATUS}{RANKS_SUFFIX}",
        "seen": f"{world.folder}/{RANK_LOG}",
        "tmpdir": os.environ.get("TMPDIR", ""),
    }
    lines = [f"_wf_{name}={shlex.quote(value)}" for name, value in settings.items()]
    lines += [f"_wf_rank=${{{rank_variable}:?the launcher gave this rank no number}}", "_wf_program() {"]
    lines.append(_NEVER_ALONE[family])
    end = 0
    for program, hosts in zip(programs, world.placed, strict=True):
        end += len(hosts)
        lines += [f"if ((_wf_rank < {end})); then", *_start(world, program), "fi"]
    lines += ["exit 1", "}", Path(__file__).with_name("rank.sh").read_text()]
    # A command's words may hold a secret.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(os.fsencode("\n".join(lines)))


def _start(world: World, program: Program) -> Iterator[str]:
    folder = os.path.abspath(program.dir or ".")
    os.makedirs(folder, exist_ok=True)
    yield f"cd {shlex.quote(folder)} || exit"
    withheld = os.environ.keys() - passed_names(world, program)
    if names := sorted(name for name in withheld if name.isidentifier() and not _OF_THE_NODE.fullmatch(name)):
        yield f"export -n {shlex.join(names)}"
    for name, value in program.env.items():
        yield f"export {name}={shlex.quote(value)}"
    yield f"exec -- {shlex.join(program.command)}"


class Launch:
    """One run of the launcher. `run` returns the exit status for `task.mpi`."""

    def __init__(self, world: World, command: list[str]) -> None:
        self._world, self._programs = world, _programs(world, command)
        self._hosts = [host for program in world.placed for host in program]
        self._signal = 0

    def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._note_signal)
        self._folder = tempfile.mkdtemp(prefix="launch-", dir=self._world.folder)
        script = f"{self._folder}/rank.sh"
        try:
            for marks in ("started", "ended"):
                os.mkdir(f"{self._folder}/{marks}")
            remover = ["/bin/bash", "-c", _REMOVE_AT_EXIT, script]
            with subprocess.Popen(remover, stdin=subprocess.PIPE, start_new_session=True):
                launcher = self._start(script)
                trouble = self._watch(launcher)
                _end(launcher, 0 if trouble else _TO_NOTICE)
            _wait_until(lambda: self._marked("started") <= self._marked("ended"), _TO_TIDY)
            return self._verdict(launcher.returncode, trouble)
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _note_signal(self, number: int, _: object) -> None:
        self._signal = number

    def _start(self, script: str) -> "subprocess.Popen[bytes]":
        world, programs = self._world, self._programs
        libraries = {library_of(program.command[0]) for program in programs} - {None}
        if len(libraries) > 1:
            raise MpiError("some of the programs are built with Open MPI and some with MPICH")
        family, self._words = choose(world, libraries.pop() if libraries else None)
        passed = sorted({name for program in programs for name in passed_names(world, program)})
        line = launch_line(family, self._words, world, self._folder, ["/bin/bash", script], passed)
        write_script(script, world, programs, family, line.rank_variable)
        env = {**os.environ, "TMPDIR": world.tmpdir or os.environ.get("TMPDIR"), **line.env}
        # What the launcher reads is the job's and the site's. Each rank starts to observe again.
        env[SEEN] = ""
        return subprocess.Popen(line.words, env={name: v for name, v in env.items() if v is not None})

    def _watch(self, launcher: "subprocess.Popen[bytes]") -> str | None:
        """Wait for the launcher to end, a rank to fail, or a signal. Return a message if ranks do not start in time."""
        limit, began = self._world.mpi.start_timeout, time.monotonic()
        while not (_has_ended(launcher, 0.25) or self._signal or os.path.exists(f"{self._folder}/failed")):
            if limit and time.monotonic() - began > limit:
                if missing := self._missing():
                    return f"{missing} within the `start_timeout` of {limit} s"
                limit = None
        return None

    def _verdict(self, code: int, trouble: str | None) -> int:
        if self._signal:
            return 128 + self._signal
        launcher = shlex.join(self._words)
        if trouble:
            raise MpiError(f"{trouble} (the launcher is {launcher})")
        with suppress(OSError, ValueError):
            rank, status = map(int, Path(self._folder, "failed").read_text().split())
            host = self._hosts[rank]
            _say(f"rank {rank} on {host} exited with status {status} (the launcher is {launcher})")
            return status
        if code:
            _say(f"the launcher {launcher} failed" + (f": {missing}" if (missing := self._missing()) else ""))
            return code if code > 0 else 128 - code
        if not _wait_until(lambda: not self._missing(), _TO_END):
            raise MpiError(f"the launcher {launcher} reported success, but {self._missing()}")
        return 0

    def _marked(self, marks: str) -> set[str]:
        return set(os.listdir(f"{self._folder}/{marks}"))

    def _missing(self) -> str | None:
        started = self._marked("started")
        hosts = [host for rank, host in enumerate(self._hosts) if str(rank) not in started]
        where = ", ".join(dict.fromkeys(hosts))
        return f"{len(hosts)} of {len(self._hosts)} ranks did not start on {where}" if hosts else None


def _programs(world: World, command: list[str]) -> tuple[Program, ...]:
    if world.mpi.programs:
        if command:
            raise MpiError("with `programs`, task.mpi is the whole command", f"remove {shlex.join(command)}")
        if not all(program.command for program in world.mpi.programs):
            raise MpiError("a program's `command` is empty")
        return world.mpi.programs
    if not command:
        raise MpiError("task.mpi needs a program after it")
    if command[0].startswith("-"):
        raise MpiError(f"task.mpi is followed by {command[0]}", "put the launcher's options in `options`")
    return (Program(tuple(command)),)


def _has_ended(process: "subprocess.Popen[bytes]", seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _end(launcher: "subprocess.Popen[bytes]", patience: float) -> None:
    """End the launcher, after `patience` seconds: a signal while it ends the ranks makes mpirun crash or leave them."""
    if not _has_ended(launcher, patience):
        launcher.terminate()
        if not _has_ended(launcher, _TO_END):
            launcher.kill()
            launcher.wait()


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds


def _say(text: object) -> None:
    print(f"wf: {text}", file=sys.stderr)


def main() -> int:
    try:
        return Launch(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=World), sys.argv[2:]).run()
    except (MpiError, OSError) as error:
        _say(error)
        return 1


if __name__ == "__main__":
    sys.exit(main())
