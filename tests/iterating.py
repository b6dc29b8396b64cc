"""An iteration that notes every call and fails where it is told to, with a result that any slip would change."""

import json

import pytest

from harness import Project

ROUNDS, PARTITIONS = 5, 7
PIPELINE = """
    params:
      workers: {type: int, default: 2}
      rounds: {type: int, default: 1000}
      recoveries: {type: int, default: 10}
    steps:
      STEP:
        iterate: fit.py:Fit
        partitions: [0, 1, 2, 3, 4, 5, 6]
        max_rounds: ${{ params.rounds }}
        recoveries: ${{ params.recoveries }}
        out: {result: result.txt}
"""
CODE = """
    import hashlib, json, math, os, socket, time
    from pathlib import Path
    from steps import Done

    SCRATCH = Path(os.environ["SCRATCH"])

    def note(method, partition=None, round=None):
        with open(SCRATCH / "calls", "a") as calls:
            calls.write(json.dumps([method, partition, round, f"{socket.gethostname()} {os.getpid()}"]) + "\\n")
        for fault in sorted(SCRATCH.glob(f"{method}-{partition}-{round}.*"))[:1]:
            fault.unlink()
            if fault.suffix == ".die":
                os.kill(os.getpid(), 9)
            if fault.suffix == ".exit":
                os._exit(0)
            if fault.suffix == ".pause":
                (SCRATCH / "paused").write_text(str(os.getpid()))
                time.sleep(200)
            raise ValueError("as planned")

    class Fit:
        def __init__(self, result: Path):
            self.result, self.history, self.loaded = result, [], []

        def load(self, partition: int):
            note("load", partition)
            self.loaded.append(partition)
            # The order of this set follows the hash seed, and its sum follows that order.
            return partition, {f"{partition}.{n}e{n % 7}" for n in range(50)}

        def initialize(self):
            note("initialize")
            return {"round": 1, "x": 0.5}

        def map(self, data, state):
            note("map", data[0], state["round"])
            value = 0.0
            for text in data[1]:
                value += float(text) * state["x"]
            state["x"] = "spoilt for any partition that shared this state"
            return value, f"{data[0]}"

        def reduce(self, left, right):
            note("reduce")
            return left[0] + right[0], f"({left[1]}{right[1]})"

        def update(self, state, total):
            note("update", None, state["round"])
            self.history.append((total[0].hex(), total[1]))
            return Done(total[0]) if state["round"] == 5 else {"round": state["round"] + 1, "x": math.sin(total[0])}

        def finish(self, result):
            note("finish")
            self.result.write_text(json.dumps([result.hex(), self.history]))

        def close(self):
            note("close", self.loaded[-1] if self.loaded else None)
"""

# Round k broadcasts a vector of k, which every partition echoes.
ECHO = """
    import json
    import numpy as np
    from steps import Done

    class Echo:
        def __init__(self, totals, length: int):
            self.totals, self.length, self.seen = totals, length, []

        def load(self, partition):
            return [0]

        def initialize(self):
            return np.full(self.length, 1)

        def map(self, latest, state):
            assert latest[0] <= state.min() == state.max()
            latest[0] = state[0]
            return state

        def reduce(self, left, right):
            left += right
            return left

        def update(self, state, total):
            assert total.shape == (self.length,)
            self.seen.append(np.unique(total).tolist())
            return Done() if state[0] == 5 else state + 1

        def finish(self, result):
            self.totals.write_text(json.dumps(self.seen))
"""


class Fit:
    def __init__(self, project, *keys, step="fit"):
        """`keys` are more lines of the step."""
        self.project, self.step = project, step
        keys = keys if any("mpi" in key for key in keys) else (*keys, "cpus: ${{ params.workers }}")
        project.pipeline(PIPELINE.replace("STEP", step) + "".join(f"        {key}\n" for key in keys))
        project.write("fit.py", CODE)

    def plan(self, how, method, partition=None, round=None, times=1):
        """`how` is die, exit, raise or pause. `close` has the last partition of its worker."""
        for count in range(times):
            (self.project.scratch / f"{method}-{partition}-{round}.{count}.{how}").touch()

    def calls(self, method):
        """(partition, round, process) of each."""
        path = self.project.scratch / "calls"
        lines = path.read_text().splitlines() if path.exists() else []
        return [tuple(call[1:]) for call in map(json.loads, lines) if call[0] == method]

    @property
    def result(self):
        return self.project.result(f"{self.step}/result.txt")

    @property
    def log(self):
        return self.project.wf("logs", self.step).out

    @property
    def paused(self):
        path = self.project.scratch / "paused"
        return path.exists() and int(path.read_text() or 0)

    def assert_repeated_only(self, *rounds):
        """Each of these was in flight at a failure, and was mapped at most once more for it."""
        assert not list(self.project.scratch.glob("*-*.*")), "a planned fault did not happen"
        maps = self.calls("map")
        for round in range(1, ROUNDS + 1):
            for partition in range(PARTITIONS):
                times = sum(call[:2] == (partition, round) for call in maps)
                assert 1 <= times <= 1 + rounds.count(round), (partition, round)
        for process in {call[2] for call in maps}:
            seen = [round for _, round, where in maps if where == process]
            assert seen == sorted(seen)
        assert len(self.calls("initialize")) == 1


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The result with one worker and no failure."""
    folder = tmp_path_factory.mktemp("undisturbed")
    fit = Fit(Project(folder / "project", folder / "scratch"))
    fit.project.run("--set=workers=1")
    fit.assert_repeated_only()
    return fit.result
