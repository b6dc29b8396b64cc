"""What is checked of a large input folder, and when."""

import itertools
import os

import pytest

from steps.attempt import Attempt
from steps.files import read_state
from steps.inputs import Inventory
from steps.observing.log import Event
from steps.run.guard import InputGuard


class Folder:
    """A check of all of it takes a second by the guards' clock."""

    def __init__(self, root):
        self.path = root / "chunks"
        self.path.mkdir()
        (root / "elsewhere").mkdir()
        (self.path / "sub").symlink_to("../elsewhere")
        files = [self.path / name for name in ("a", "b", "sub/c")]
        for file in files:
            file.write_text(file.name)
        states = {str(file): read_state(str(file)) for file in files}
        (root / "list").write_bytes(Inventory(f"{self.path}/", 3, states).encoded())
        self._attempt = Attempt("t", "t", str(root), "", inventories={str(root / "list"): 3})
        self.clock = itertools.count().__next__
        assert not self.start().changed(True, [])

    def start(self):
        guard = InputGuard(self._attempt, lambda: self.clock())
        assert not guard.changed(has_run=False)
        return guard

    def event(self, kind, name, inode=0):
        return Event(kind, 0, 0, inode, os.path.normpath(self.path / name))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.mark.parametrize(
    ("kind", "name", "counts"),
    [
        ("R", "a", False),
        ("M", "absent", False),
        ("S", "sub", False),
        ("F", ".", False),
        ("D", "..", False),
        ("D", "../elsewhere", True),
        ("M", "../elsewhere/c", True),
        ("R", "b", True),
        ("S", "b", True),
        ("T", "b", True),
        ("D", ".", True),
        ("G", "sub", True),
        ("T", "..", True),
        ("R", "new", True),
        ("W", "new", True),
        ("M", "sub", True),
    ],
)
def test_just_after_a_whole_check_only_what_the_task_may_depend_on_counts(folder, kind, name, counts):
    guard = folder.start()
    (folder.path / "b").write_text("B")
    assert guard.changed(True, [folder.event(kind, name)]) == [str(folder.path / "b")] * counts


def test_a_file_is_known_under_another_name(folder):
    guard = folder.start()
    (changed := folder.path / "b").write_text("B")
    assert guard.changed(True, [folder.event("R", "../link", changed.stat().st_ino)]) == [str(changed)]


def test_all_is_checked_after_a_task_that_was_not_observed_or_took_long(folder):
    unobserved, slow = folder.start(), folder.start()
    assert slow.has_skipped
    (folder.path / "new").write_text("")
    assert not slow.changed(True, [])
    folder.clock = itertools.count(100).__next__
    assert slow.changed(True, []) == unobserved.changed(True, None) == [f"{folder.path}/"]


def test_a_file_that_is_touched_fails_the_task_that_runs_and_not_the_next(folder):
    running = folder.start()
    os.utime(folder.path / "a", (1, 1))
    folder.clock = itertools.count(100).__next__
    later = folder.start()
    assert not later.changed(True, [folder.event("R", "a")])
    assert running.changed(True, []) == [str(folder.path / "a")]


def test_a_step_whose_last_task_took_long_is_checked_before_it_starts(folder):
    slow = folder.start()
    folder.clock = itertools.count(100).__next__
    assert not slow.changed(True, [])
    os.utime(folder.path / "a", (1, 1))
    following = folder.start()
    assert not following.has_skipped and not following.changed(True, None)
