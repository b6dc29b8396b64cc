"""The processes of an iteration: `python -P -m steps.iterate.main ATTEMPT.json ROLE ...`.

The task's first process runs the loop, with local workers, or has rank 0 run it. Either way the
result is then in the checkpoint, and the first process writes the outputs from it.
"""

import contextlib
import os
import socket
import sys
from pathlib import Path

import msgspec

from steps.attempt import Attempt
from steps.iterate.algorithm import Algorithm
from steps.iterate.checkpoint import Checkpoint
from steps.iterate.faults import Bug, Incidents, Loss
from steps.iterate.loop import Loop, Worker
from steps.iterate.processes import Processes, SocketLink
from steps.iterate.ranks import be_rank, launch_until_done
from steps.python.call import enter_project, task_of
from steps.python.importing import unbuffer_output
from steps.python.iteration import command_for


def be_first(attempt: Attempt) -> None:
    folder = os.getcwd()
    task = task_of(attempt, first=not attempt.mpi)
    algorithm = Algorithm(attempt, enter_project(attempt), task)
    incidents = Incidents(attempt.folder, task, algorithm.iteration.recoveries)
    loop = Loop(algorithm, Checkpoint(str(task.checkpoint)), task)
    loop.resume()
    if loop.saved:
        print(f"wf: resuming from the checkpoint of round {loop.saved.rounds}", file=sys.stderr)
    loop.check_rounds()
    if attempt.mpi:
        launch_until_done(attempt, loop, incidents)
    elif not loop.is_done:
        size = min(attempt.resources.cpus, len(algorithm.partitions))
        with Processes(command_for(attempt, "worker"), folder, size, incidents) as workers:
            loop.run(workers)
    for output in attempt.outputs.values():
        if _has_content(Path(folder, output.path)):
            incidents.warn(f"{output.path} was written before finish(), and checkpoints do not keep outputs")
    loop.finish()


def _has_content(path: Path) -> bool:
    return any(each.is_file() and each.stat().st_size for each in (path, *path.rglob("*")))


def be_worker(attempt: Attempt, index: str, descriptor: str) -> None:
    link = SocketLink(socket.socket(fileno=int(descriptor)))
    project, task = enter_project(attempt), task_of(attempt, first=False)
    # The first process has gone, and with it any use for this one.
    with contextlib.suppress(Loss):
        Worker(lambda: Algorithm(attempt, project, task), f"worker {index}").serve(link)


def main(description: str, role: str, *words: str) -> None:
    unbuffer_output()
    attempt = msgspec.json.decode(Path(description).read_bytes(), type=Attempt)
    del sys.argv[1:]
    try:
        if role == "worker":
            be_worker(attempt, *words)
        elif role == "rank":
            be_rank(attempt, *words)
        else:
            be_first(attempt)
    except Bug as bug:
        bug.show()
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
