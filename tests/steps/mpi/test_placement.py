"""Where ranks go: the table of the manual, the real launchers' own choices, and invariants."""

import json
import re
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import need_data
from steps.attempt import Mpi, RankRequest, Resources
from steps.mpi.layout import lay_out, read_allocation, read_hostfile
from steps.mpi.placement import Demand, Host, MpiError, place

POLICIES = ("slot", "node", "fill")
X = (Host("A", 2), Host("B", 4), Host("C", 2))
LOADED = (Host("A", 2, in_use=2), Host("B", 4, in_use=1), Host("C", 2))
LIMITED = (Host("A", 2, 3), Host("B", 2), Host("C", 1, 1))
OVERLOADED = (Host("A", 2), Host("B", 2), Host("C", 2, in_use=3))
TABLE = [
    (X, [Demand(5)], False, "AABBB ABCAB AABBB"),
    (X, [Demand()], False, "AABBBBCC ABCABCBB AABBBBCC"),
    (X, [Demand(9)], False, "error error error"),
    (X, [Demand(11)], True, "AABBBBCCAAB ABCABCBBCAB AABBBBCCAAB"),
    (X, [Demand(3), Demand(4)], False, "AAB|CCBB ABC|ABCB AAB|BBBC"),
    (X, [Demand(3, ("C", "B")), Demand(2, ("A",))], False, "BBB|AA BCB|AA BBB|AA"),
    (LIMITED, [Demand(9)], True, "AABBCABBB ABCABABBB AABBCABBB"),
    (LOADED, [Demand(4)], False, "BBBC BCBC BBBC"),
    (LOADED, [Demand(9)], True, "BBBCCAABB BCBCBCABC BBBCCAABB"),
    (OVERLOADED, [Demand(4)], False, "AABB ABAB AABB"),
    # Where `fill` levels the load, and `slot` does not.
    (OVERLOADED, [Demand(10)], True, "AABBAABBCC ABABCABCAB AABBAABBCA"),
]


def letters(placed):
    return "|".join(map("".join, placed))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("nodes", "programs", "oversubscribe", "cells"), TABLE)
def test_the_table(nodes, programs, oversubscribe, cells, policy):
    cell = cells.split()[POLICIES.index(policy)]
    if cell == "error":
        with pytest.raises(MpiError, match="9 ranks, but only 8 slots"):
            place(nodes, programs, policy, oversubscribe)
    else:
        assert letters(place(nodes, programs, policy, oversubscribe)) == cell


@pytest.mark.parametrize(
    ("nodes", "programs", "message"),
    [
        ([], [Demand(1)], "no nodes"),
        ([Host("A", 0)], [Demand(1)], "no slots on A"),
        (X, [Demand(1, ("Z",))], "no host Z: choose from A, B, C"),
        (X, [Demand(1), Demand()], "each needs `ranks`"),
        ([Host("A", 1, 2)], [Demand(3)], "3 ranks, but max_slots allows only 2"),
    ],
)
def test_what_cannot_be_placed_says_why(nodes, programs, message):
    with pytest.raises(MpiError, match=message):
        place(nodes, programs, oversubscribe=True)


def test_one_program_goes_where_the_real_launchers_put_it(tmp_path):
    oracle = json.loads(need_data("../clusters/placement-oracle.json").read_text())
    compared = Counter()
    for case in oracle["cases"]:
        command, text = case["command"], case["files"].get("hosts", "")
        is_plain = re.fullmatch(r"(\w( slots=|:)\d\n)+", text)
        if not is_plain or re.search(r" : |-host |-ppn|ppr:|rankfile|--oversubscribe", command):
            continue
        (tmp_path / "hosts").write_text(text)
        nodes = read_hostfile(str(tmp_path / "hosts"))
        ranks = int(found[1]) if (found := re.search(r" -np? (\d+)", command)) else None
        policy = "fill" if case["launcher"] == "hydra" else "node" if "by node" in command else "slot"
        if case["hosts"] is None:
            with pytest.raises(MpiError):
                place(nodes, [Demand(ranks)], policy)
        else:
            assert place(nodes, [Demand(ranks)], policy, policy == "fill") == [case["hosts"]], case["name"]
        compared[case["launcher"]] += 1
    assert compared == {"openmpi": 7, "hydra": 3}


@st.composite
def requests(draw):
    nodes = []
    for name in "ABCD"[: draw(st.integers(1, 4))]:
        slots, extra = draw(st.integers(1, 4)), draw(st.none() | st.integers(0, 3))
        nodes.append(Host(name, slots, None if extra is None else slots + extra, draw(st.integers(0, 5))))
    hosts = st.lists(st.sampled_from([node.name for node in nodes]), unique=True).map(tuple)
    programs = draw(st.lists(st.builds(Demand, st.integers(1, 8), hosts), min_size=1, max_size=3))
    return nodes, programs, draw(st.sampled_from(POLICIES)), draw(st.booleans())


@settings(max_examples=500)
@given(requests())
def test_limits_hold_and_only_what_cannot_fit_is_refused(request):
    nodes, programs, policy, oversubscribe = request
    before, load = [*nodes], {node.name: node.in_use for node in nodes}
    limit = {node.name: (node.max_slots or 99) if oversubscribe else node.slots for node in nodes}
    earlier = []
    for number, program in enumerate(programs, 1):
        allowed = {node.name: node for node in nodes if node.name in (program.hosts or load)}
        if program.ranks > sum(max(0, limit[name] - load[name]) for name in allowed):
            with pytest.raises(MpiError):
                place(nodes, programs[:number], policy, oversubscribe)
            return
        *others, hosts = place(nodes, programs[:number], policy, oversubscribe)
        assert (others, len(hosts), nodes) == (earlier, program.ranks, before)
        for host in hosts:
            if load[host] >= allowed[host].slots:
                assert all(load[name] >= node.slots for name, node in allowed.items())
            load[host] += 1
            assert load[host] <= limit[host]
        earlier.append(hosts)


@given(requests())
def test_node_and_fill_go_on_from_one_program_to_the_next(request):
    nodes = [replace(node, max_slots=None) for node in request[0]]
    counts = [program.ranks for program in request[1]]
    for policy in ("node", "fill"):
        several = place(nodes, [Demand(count) for count in counts], policy, True)
        assert letters(several).replace("|", "") == letters(place(nodes, [Demand(sum(counts))], policy, True))


@pytest.mark.parametrize(
    ("asked", "busy", "expected"),
    [
        (Resources(cpus=2, span=RankRequest()), {}, "ABBC"),
        (Resources(cpus=2, span=RankRequest()), {"B": 1}, "ABC"),
        (Resources(span=RankRequest(per_node=1)), {}, "ABC"),
        (Resources(span=RankRequest(4, nodes=3)), {}, "AABC"),
        (Resources(span=RankRequest(4, nodes=1)), {}, "BBBB"),
        (Resources(span=RankRequest(nodes=2, per_node=2)), {"A": 2}, "BBCC"),
        (Resources(hosts=("C", "A"), span=RankRequest(3)), {}, "AAC"),
    ],
)
def test_a_request_shapes_the_hosts(asked, busy, expected):
    assert letters(lay_out(X, asked, Mpi(), busy)) == expected


def test_hostfiles_and_allocations_are_read(tmp_path):
    (path := tmp_path / "hosts").write_text(
        "# ours\na slots=2 max-slots = 3 # old\r\nb:4\n\nc\nc\nd max_slots=2"
    )
    assert read_hostfile(str(path)) == [Host("a", 2, 3), Host("b", 4), Host("c", 2), Host("d", 2, 2)]
    path.write_text("n2.site 8 all.q@n2 UNDEFINED\nn1 2 all.q@n1 UNDEFINED\nn2.site 1 long.q@n2 UNDEFINED\n")
    assert read_allocation({"PE_HOSTFILE": str(path)}) == [Host("n2.site", 9), Host("n1", 2)]
    job = {"SLURM_JOB_NODELIST": "r[1-2]n[09-10],big,x[1,3]", "SLURM_JOB_CPUS_PER_NODE": "2(x4),64,1(x2)"}
    assert [f"{node.name}:{node.slots}" for node in read_allocation(job)] == [
        *("r1n09:2", "r1n10:2", "r2n09:2", "r2n10:2", "big:64", "x1:1", "x3:1")
    ]
