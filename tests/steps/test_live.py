"""Following a task's status file."""

import pytest

from steps import Task
from steps.live import LiveValues, StatusReader


@pytest.fixture
def status(tmp_path):
    return tmp_path / "status"


def append(status, content):
    with status.open("ab") as file:
        file.write(content)


def test_each_whole_line_counts_once(status):
    reader = StatusReader(status)
    assert reader.read() == LiveValues()
    append(status, b"progress=0.25\nreads+=10\nstage=a=b\nreads+=1")
    assert reader.read() == LiveValues(0.25, {"reads": 10}, {"stage": "a=b"})
    append(status, b"5\nprogress=7\n")
    assert reader.read() == reader.read() == LiveValues(1.0, {"reads": 25}, {"stage": "a=b"})


def test_a_file_that_is_written_anew_is_read_from_its_start(status):
    reader = StatusReader(status)
    status.write_text("progress=0.1\n")
    reader.read()
    status.write_text("progress=0.9\n")
    assert reader.read().progress == 0.9


def test_nonsense_is_passed_over_and_terminal_codes_are_blanked(status):
    append(status, b"plain\n=1\nprogress=nan\nn+=x\nn+=inf\nn+=" + b"9" * 400 + b"\nlong=" + b"A" * 9000)
    append(status, b"\nnote=\x1b[2J\xff\n")
    assert StatusReader(status).read() == LiveValues(None, {}, {"note": " [2J\ufffd"})


def test_a_task_can_be_made_without_wf():
    task = Task(key={"sample": "a"})
    task.progress(0.5)
    task.count("reads")
    task.report(stage="done")
    assert (task.cpus, task.attempt, list(task.checkpoint.iterdir())) == (1, 1, [])
