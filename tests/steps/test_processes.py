"""Ending a task's processes."""

import subprocess

import psutil

from steps.processes import ask_to_end


def test_the_trap_does_not_wait_for_the_search_and_only_older_strays_are_signalled():
    script = 'trap "echo trapped; exit" TERM; echo ready; for _ in {1..50}; do sleep 0.1; done'
    task = subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE, start_new_session=True)
    strays = [psutil.Popen(["sleep", "1"])]

    def find():
        assert task.communicate()[0] == b"trapped\n"
        strays.append(psutil.Popen(["sleep", "0.2"]))
        return strays

    task.stdout.readline()
    ask_to_end(task.pid, find)
    assert [stray.wait() for stray in strays] == [-15, 0]
