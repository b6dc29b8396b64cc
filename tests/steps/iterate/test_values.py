"""The values of an iteration: the test vectors, the tree, chunks and checkpoints."""

import json
import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st
from iterating import ECHO

from steps.iterate.checkpoint import Attributes, Checkpoint, Saved
from steps.iterate.faults import Bug
from steps.iterate.parcel import pack
from steps.iterate.reduction import Reducer, joined, nodes_within, shares

np = pytest.importorskip("numpy")


def reduced(values, reduce, workers=1, chunk_size=None):
    reducer, root = Reducer(reduce, chunk_size), (0, len(values))
    owned = [nodes_within(share, root) for share in shares(len(values), workers) if share]
    streams = [reducer.stream(nodes, lambda index: pack(values[index], "")) for nodes in owned]
    chunks = []
    for replies in zip(*streams, strict=True):
        parts = dict(zip(sum(owned, []), (parcel for reply in replies for parcel in reply[2]), strict=True))  # noqa: RUF017
        cut = replies[0][0]
        chunks.append((cut, reducer.fold(root, parts, len(chunks) if cut else None)))
    return joined(iter(chunks)).open()


def by_halves(values, reduce):
    middle = len(values) // 2
    return (
        reduce(by_halves(values[:middle], reduce), by_halves(values[middle:], reduce))
        if middle
        else values[0]
    )


@given(st.integers(1, 20), st.integers(1, 9), st.none() | st.integers(1, 40), st.integers(0, 12))
def test_a_total_depends_on_neither_workers_nor_chunks(partitions, workers, chunk_size, rows):
    random = np.random.default_rng(partitions)
    values = [
        (
            random.random((3, rows)).T * 10.0**n,
            {"short": random.random(2, "f4"), "long": random.random(rows), "sum": 0.1 * n},
        )
        for n in range(partitions)
    ]

    def add(left, right):
        assert not chunk_size or left[0].size <= max(chunk_size, 3)
        return left[0] + right[0], {name: left[1][name] + right[1][name] for name in ("sum", "long", "short")}

    matrix, others = reduced(values, add, workers, chunk_size)
    chunk_size = None
    expected = by_halves(values, add)
    assert (matrix.shape, matrix.tobytes()) == (expected[0].shape, expected[0].tobytes())
    for name, value in expected[1].items():
        assert np.asarray(others[name]).tobytes() == np.asarray(value).tobytes()


@pytest.mark.parametrize(
    "reduce",
    [
        lambda a, b: np.concatenate([a, b]),
        lambda a, b: (a + b) / (a + b).sum(),
        lambda a, b: np.sort(a + b),
        lambda a, b: (a + b, a.max()),
    ],
)
def test_chunks_refuse_a_reduce_that_is_not_elementwise(reduce):
    with pytest.raises(Bug, match="element by element"):
        reduced([np.arange(20.0, 0, -1)] * 2, reduce, chunk_size=8)


def test_chunks_refuse_arrays_of_different_shapes():
    with pytest.raises(Bug, match="same shapes"):
        reduced([np.ones(20), np.ones(1)], operator.add, chunk_size=8)


@pytest.mark.parametrize(("workers", "chunk_size"), [(1, ""), (3, ""), (4, "chunk_size: 3000")])
def test_round_k_totals_k_for_each_partition(project, workers, chunk_size):
    project.write("echo.py", ECHO)
    project.pipeline(f"""
        steps:
          echo:
            iterate: echo.py:Echo
            partitions: [a, b, c, d, e]
            cpus: {workers}
            with: {{length: 10001}}
            out: {{totals: totals.json}}
            {chunk_size}
    """)
    project.run("-j4")
    assert json.loads(project.result("echo/totals.json")) == [[k * 5] for k in range(1, 6)]


def test_a_worker_that_dies_between_chunks_leaves_nothing_in_the_total(project):
    dying = """
            import os
            if left[0] == 3 and len(left) == 1001 and not os.path.exists("died"):
                open("died", "w").close()
                os.kill(os.getpid(), 9)
            left += right
    """
    project.write("echo.py", ECHO.replace("\n            left += right\n", dying.rstrip(" ")))
    project.pipeline("""
        steps:
          echo:
            iterate: echo.py:Echo
            partitions: [a, b, c, d]
            cpus: 2
            chunk_size: 3000
            with: {length: 10001}
            out: {totals: totals.json}
    """)
    run = project.run("-j2")
    assert json.loads(project.result("echo/totals.json")) == [[k * 4] for k in range(1, 6)]
    assert run.json["steps"]["echo"]["counters"]["recoveries"] >= 1


def test_a_map_that_reuses_its_buffer_is_safe_and_one_that_writes_to_the_state_fails(project):
    code = ECHO.replace("return state\n", "self.buffer[:] = len(latest[1])\n            return self.buffer\n")
    code = code.replace("[0]\n\n        def init", "[0, partition]\n\n        def init")
    project.write(
        "echo.py", code.replace("length, []\n", "length, []\n            self.buffer = np.zeros(3)\n")
    )
    project.pipeline("""
        steps:
          echo: {iterate: echo.py:Echo, partitions: [a, bb, cccc], with: {length: 3}, out: {totals: t}}
    """)
    project.run()
    assert json.loads(project.result("echo/t")) == [[7]] * 5
    project.edit("echo.py", "self.buffer[:] =", "state[:] =")
    assert "assignment destination is read-only" in project.run(status=1).err


def write_rounds(folder, *rounds):
    checkpoint = Checkpoint(str(folder))
    checkpoint.read()
    for round in rounds:
        checkpoint.write(Saved(round, False, pack({"x": np.full(5000, round), "y": np.arange(3)}, ""), None))
    checkpoint.close()


@pytest.mark.parametrize("at", [0, 12, 40, 100, 20000])
@pytest.mark.parametrize("damage", ["cut", "changed"])
def test_a_torn_checkpoint_gives_way_to_the_round_before(tmp_path, damage, at):
    write_rounds(tmp_path, 1, 2, 3)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    write_rounds(tmp_path, 4)
    [latest] = [path for path in tmp_path.iterdir() if path.read_bytes() != before.get(path)]
    content = latest.read_bytes()
    latest.write_bytes(
        content[:at] + (b"" if damage == "cut" else bytes([content[at] ^ 1]) + content[at + 1 :])
    )
    saved = Checkpoint(str(tmp_path)).read()
    assert (saved.rounds, {*saved.state.open()["x"]}) == (3, {3})


def test_a_crash_that_tears_every_unsynced_write_leaves_the_synced_one(tmp_path):
    write_rounds(tmp_path, 1)
    [synced] = tmp_path.iterdir()
    write_rounds(tmp_path, 2, 3, 4, 5)
    for path in set(tmp_path.iterdir()) - {synced}:
        path.write_bytes(b"torn")
    assert Checkpoint(str(tmp_path)).read().rounds == 1


class Plain:
    def __init__(self):
        self.paths, self.trace, self.large = ["reads"], [], np.zeros(1000)


class Slotted:
    __slots__ = ("best", "large", "paths", "trace")
    __init__ = Plain.__init__


@pytest.mark.parametrize("kind", [Plain, Slotted])
def test_only_what_changed_in_self_is_saved_and_a_missed_change_is_an_error(kind):
    before, after = kind(), kind()
    attributes = Attributes(before)
    assert attributes.changed(1, False) is None
    before.trace.append(1)
    before.best = 2
    after.paths = ["moved"]
    resumed = Attributes(after)
    resumed.restore(attributes.changed(2, False))
    assert (after.paths, after.trace, after.best) == (["moved"], [1], 2)
    after.large[0] = 1
    with pytest.raises(Bug, match=r"self\.large"):
        resumed.changed(3, True)
