"""The decision on reuse, as a table of origin by objection. Nothing here touches a file or starts a process."""

import pytest
from msgspec.structs import replace

from workflow.model.manifest import NEW_ATTEMPT, UNKNOWN, fingerprint
from workflow.model.records import Acceptance, Begun, Result
from workflow.reuse.decision import (
    FIRST_TIME,
    OBJECTIONS,
    Candidate,
    Maybe,
    MustRun,
    NeedDigest,
    Origin,
    Use,
    Wanted,
    decide,
    objections,
)
from workflow.state.inspection import Inspection

CURRENT, EARLIER, SHARED, LIVE = Origin.CURRENT, Origin.EARLIER, Origin.SHARED, Origin.LIVE
ONE, TWO = f"#{'1' * 32}", f"#{'2' * 32}"
MANIFEST = {"script": ONE, "in.reads": f'"a.fq" {ONE}'}
ALWAYS = "its step has `always: true`"


def wanted(manifest=(), **facts):
    whole = MANIFEST | dict(manifest)
    return Wanted("align/a", whole, fingerprint(whole), **facts)


def candidate(origin, manifest=(), task="align/a", forces=0, **facts):
    whole = MANIFEST | dict(manifest)
    fields = task, "1/1", fingerprint(whole), whole, {}
    record = Begun(*fields, forces=forces) if origin is LIVE else Result(*fields, {}, {}, forces=forces)
    return Candidate(origin, record, record, **facts)


def by_origin(reason, **exceptions):
    return {origin: exceptions.get(origin.name.lower(), reason) for origin in Origin}


# The objection, facts of the task and of the candidate, and what is said of each origin. None lets it stand.
TABLE = [
    ("_always", {"must_run": True}, {}, by_origin(ALWAYS, live=None)),
    ("_forced", {"forced": "--force", "last_force": 2}, {"forces": 2}, by_origin("--force", live=None)),
    (
        "_forced",
        {"forced": "--force", "last_force": 2},
        {"forces": 1},
        by_origin("--force", live="its earlier result is from before a --force"),
    ),
    ("_forced", {"last_force": 2}, {"forces": 1}, by_origin("its earlier result is from before a --force")),
    (
        "_damaged",
        {},
        {"inspection": Inspection(edited=["a.bam"], missing=["a.bai"])},
        by_origin("its earlier result is no longer whole", current="its result was changed: a.bam"),
    ),
    (
        "_damaged",
        {},
        {"inspection": Inspection(missing=["a.bai"])},
        by_origin("its earlier result is no longer whole", current="its result is missing a.bai"),
    ),
    ("_incomplete", {}, {"unwritten": ["single.fq"]}, by_origin("its result is missing single.fq")),
    ("_declared_changes", {"manifest": {"script": TWO}}, {}, by_origin("the script changed")),
    (
        "_declared_changes",
        {"manifest": {"in.reads": f'"a.fq" {TWO}'}},
        {},
        by_origin('in.reads: the content of "a.fq" changed'),
    ),
    (
        "_undeclared_changes",
        {},
        {"changes": ["the program bwa changed"]},
        by_origin("the program bwa changed"),
    ),
    (
        "_overtaken",
        {"acts_elsewhere": True},
        {"is_overtaken": True},
        by_origin("a later attempt may have undone what it did outside its folder"),
    ),
    (
        "_other_name",
        {"uses_name": True},
        {"task": "map/a"},
        by_origin("it uses its name, and was made as map/a"),
    ),
    ("_unusable_table", {}, {"table_fault": "no such column"}, by_origin("no such column")),
]

# Each of these is half of an objection, or none at all.
HARMLESS = [
    ({}, {}),
    ({"last_force": 2}, {"forces": 2}),
    ({"last_force": 2}, {"forces": 3}),
    ({}, {"inspection": Inspection(gone={"sam"}, has_remnants=True)}),
    ({"acts_elsewhere": True}, {}),
    ({}, {"is_overtaken": True}),
    ({"uses_name": True}, {}),
    ({}, {"task": "map/a"}),
    ({"last_attempt": "its last attempt did not finish"}, {}),
]


def test_the_table_has_every_objection():
    assert {row[0] for row in TABLE} == {objection.__name__ for objection in OBJECTIONS}


@pytest.mark.parametrize("origin", Origin)
@pytest.mark.parametrize(("name", "of_task", "of_candidate", "said"), TABLE, ids=[row[0] for row in TABLE])
def test_each_objection_meets_each_origin(name, of_task, of_candidate, said, origin):
    task, found, reason = wanted(**of_task), candidate(origin, **of_candidate), said[origin]
    assert objections(task, found) == ([reason] if reason else [])
    assert [one.__name__ for one in OBJECTIONS if one(task, found)] == ([name] if reason else [])
    demand = task.forced or (task.must_run and ALWAYS)
    # What is wrong with another project's result or with a job is no reason that a user would look for.
    shown = demand or (reason if origin in (CURRENT, EARLIER) else FIRST_TIME)
    assert decide(task, [found]) == MustRun([shown], adopts=not reason)


@pytest.mark.parametrize("origin", Origin)
@pytest.mark.parametrize(("of_task", "of_candidate"), HARMLESS)
def test_with_no_objection_a_result_is_used_and_a_job_adopted(of_task, of_candidate, origin):
    task, found = wanted(**of_task), candidate(origin, **of_candidate)
    adopted = MustRun([task.last_attempt or FIRST_TIME], adopts=True)
    assert decide(task, [found]) == (adopted if origin is LIVE else Use(found))


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({}, FIRST_TIME),
        ({"must_run": True}, ALWAYS),
        ({"must_run": True, "forced": "--force", "last_attempt": "it failed"}, "--force"),
        ({"last_attempt": "it failed"}, "it failed"),
    ],
)
def test_a_task_with_no_candidate_runs(facts, reason):
    assert decide(wanted(**facts), []) == MustRun([reason])


def test_the_reasons_are_the_last_attempt_and_all_that_is_wrong_with_the_first_result():
    first = candidate(CURRENT, {"script": TWO}, changes=["the variable X changed"])
    candidates = [first, candidate(EARLIER, unwritten=["x"]), candidate(LIVE)]
    reasons = ["it failed", "the script changed", "the variable X changed"]
    assert decide(wanted(last_attempt="it failed"), candidates) == MustRun(reasons, adopts=True)


def test_a_fingerprint_that_differs_for_no_reason_is_damage():
    found = candidate(CURRENT)
    found.record.fingerprint = "other"
    assert decide(wanted(), [found]) == MustRun(["its record is damaged"])


def test_a_result_is_held_against_what_was_accepted_and_a_force_against_the_result():
    task, found = wanted({"script": TWO}), candidate(CURRENT)
    accepted = replace(found, terms=Acceptance("me", 0, [], task.fingerprint, task.manifest, None))
    assert decide(task, [accepted, found]) == Use(accepted)
    assert decide(wanted(), [accepted, found]) == Use(found)
    assert isinstance(decide(replace(task, last_force=1), [accepted, found]), MustRun)


@pytest.mark.parametrize("first", range(3))
def test_the_first_result_that_stands_is_used_and_no_later_one_is_looked_into(first):
    candidates = [candidate(origin, changes=["x"] * (place < first)) for place, origin in enumerate(Origin)]
    remaining = iter(candidates)
    assert decide(wanted(), remaining) == Use(candidates[first])
    assert list(remaining) == candidates[first + 1 :]


def test_a_result_is_better_than_a_job_wherever_it_comes():
    result = candidate(EARLIER)
    assert decide(wanted(), [candidate(LIVE), result]) == Use(result)


@pytest.mark.parametrize("origin", Origin)
def test_a_file_that_is_being_read_is_waited_for_before_anything_is_concluded(origin):
    later = candidate(SHARED)
    remaining = iter(
        [candidate(CURRENT, changes=["x"]), candidate(origin, awaited="/big", changes=["y"]), later]
    )
    assert decide(wanted(), remaining) == NeedDigest("/big")
    assert list(remaining) == [later]


def test_no_file_is_waited_for_once_a_result_stands():
    found = candidate(CURRENT)
    assert decide(wanted(), [found, candidate(EARLIER, awaited="/big")]) == Use(found)


@pytest.mark.parametrize("origin", [CURRENT, EARLIER, SHARED])
def test_in_a_dry_run_what_is_not_known_yet_leaves_a_doubt(origin):
    found = candidate(origin, {"after load": f"the run of load {ONE}"}, doubts=["results/index/x.bai"])
    task = wanted({"in.reads": UNKNOWN, "after load": UNKNOWN})
    assert decide(task, [found]) == Maybe([found], ["in.reads", "load", "results/index/x.bai"])


def test_every_result_that_might_stand_is_named():
    candidates = [
        candidate(CURRENT, {"script": TWO}),
        candidate(EARLIER),
        candidate(SHARED, {"in.reads": f'"a.fq" {TWO}'}),
        candidate(LIVE),
    ]
    assert decide(wanted({"in.reads": UNKNOWN}), candidates) == Maybe(candidates[1:3], ["in.reads"])


def test_a_sure_result_is_better_than_a_doubtful_one():
    doubtful, sure = candidate(CURRENT, doubts=["results/a/x"]), candidate(EARLIER)
    assert decide(wanted(), [doubtful]) == Maybe([doubtful], ["results/a/x"])
    assert decide(wanted(), [doubtful, sure]) == Use(sure)


@pytest.mark.parametrize(
    ("old", "new", "sizes", "reason"),
    [
        ({}, {"script": TWO}, {}, "the script changed"),
        (
            {"after load": f"the run of load {ONE}"},
            {"after load": f"the run of load {NEW_ATTEMPT}"},
            {},
            "load ran, and this comes after it",
        ),
        ({}, {"in.all": UNKNOWN}, {"in.all": 2}, "in.all was added"),
        (
            {"in.all": f'["a" {ONE}, "b" {TWO}]'},
            {"in.all": UNKNOWN},
            {"in.all": 3},
            "in.all has 3 files, and had 2",
        ),
        (
            {"in.all": f"1200 items {ONE}"},
            {"in.all": UNKNOWN},
            {"in.all": 2},
            "in.all has 2 files, and had 1,200",
        ),
    ],
)
def test_what_is_known_to_differ_leaves_no_doubt(old, new, sizes, reason):
    task = wanted({"in.reads": UNKNOWN} | new, sizes=sizes)
    assert decide(task, [candidate(CURRENT, old)]) == MustRun([reason])


def test_a_list_of_the_same_length_may_be_the_same():
    found = candidate(CURRENT, {"in.all": f"1200 items {ONE}"})
    assert decide(wanted({"in.all": UNKNOWN}, sizes={"in.all": 1200}), [found]) == Maybe([found], ["in.all"])
