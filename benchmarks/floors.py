"""Bare models of designs that wf does not have, which show the most that each could gain. `bench.py` times them.

floors.py warm TASKS WORKERS OBSERVER   as floor.c, but each task is a subshell of a bash that stays
floors.py trusting WF_ARGUMENTS...      wf, if it knew for nothing that only sample s0 may have other values
floors.py snapshot                      wf's start-up, and one `stat` of each file in a stored list
"""

import os
import subprocess
import sys
from pathlib import Path
from threading import Thread

SERVER = 'while read -r folder; do (. "$folder/script.sh") >"$folder/log" 2>&1 </dev/null; echo $?; done'


def warm(tasks: str, workers: str, observer: str) -> None:
    top = Path.cwd()
    (top / "results").mkdir()
    (top / "results/seen").touch()
    env = {**os.environ, "LD_PRELOAD": observer, "WF_SEEN": f"{top}/results/seen/{top}/results"}

    def work(first: int) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(["bash", "-c", SERVER], env=env, **pipes) as bash:
            for task in range(first, int(tasks), int(workers)):
                os.mkdir(folder := f"{top}/results/{task}")
                os.mkdir(f"{folder}/work")
                with open(f"{folder}/script.sh", "w") as script:
                    script.write(f"set -euo pipefail\ncd {folder}/work\ncat {top}/p.yaml > t\n")
                bash.stdin.write(f"{folder}\n".encode())
                if bash.stdout.read(2) != b"0\n":
                    os._exit(1)
                os.rename(f"{folder}/work", f"out/{task}")
                os.symlink(f"{top}/out/{task}", f"{folder}/work")

    for first in range(int(workers)):
        Thread(target=work, args=(first,)).start()


def trusting(*words: str) -> None:
    from workflow.cli import main
    from workflow.model.manifest import Describer
    from workflow.reuse.unchanged import Unchanged

    real, results = Describer.manifest, {}

    def note(self: Unchanged, judge: object, start: object = Unchanged.__init__) -> None:
        start(self, judge)
        results.update(judge.now.journal.results)

    Unchanged.__init__ = note
    Describer.manifest = lambda self, task: (
        real(self, task) if task.key in ((), ("s0",)) else results[task.name].manifest
    )
    sys.argv = ["wf", *words]
    main()


def snapshot() -> None:
    import msgspec

    import workflow.cli  # noqa: F401

    if not (stored := Path("snapshot")).exists():
        paths = map(str, (*Path("in").iterdir(), *Path("results").glob("[a-c]/*/t")))
        stored.write_bytes(msgspec.msgpack.encode({path: os.stat(path).st_ctime_ns for path in paths}))
    times = msgspec.msgpack.decode(stored.read_bytes())
    sys.exit(any(os.stat(path).st_ctime_ns != time for path, time in times.items()))


if __name__ == "__main__":
    {"warm": warm, "trusting": trusting, "snapshot": snapshot}[sys.argv[1]](*sys.argv[2:])
