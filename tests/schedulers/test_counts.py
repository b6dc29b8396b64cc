"""Counting tasks by status."""

import pytest

from schedulers.counts import Counts, TaskCounter, TaskStatus


@pytest.mark.parametrize(
    ("changes", "counts", "status"),
    [
        ("a:WANTED b:REUSED c:BLOCKED", Counts(), "idle"),
        ("a:QUEUED b:QUEUED a:RUNNING", Counts(2, running=1), "running"),
        ("a:RUNNING a:FAILED a:QUEUED", Counts(1), "waiting"),
        ("a:FAILED a:SUCCEEDED", Counts(1, done=1), "succeeded"),
        ("a:FAILED b:CANCELLED", Counts(2, done=2, failed=1, cancelled=1), "failed"),
        ("a:SUCCEEDED b:CANCELLED", Counts(2, done=2, cancelled=1), "cancelled"),
    ],
)
def test_a_task_counts_once_by_its_latest_status(changes, counts, status):
    tasks = TaskCounter()
    for task, name in (change.split(":") for change in changes.split()):
        tasks.record("step", task, TaskStatus[name])
    assert (tasks.counts("step"), tasks.counts(), counts.status) == (counts, counts, status)
