"""`steps.try_step`."""

from pathlib import Path

import pytest

from steps import Task, try_step


def count(reads: list[Path], least: int, strict: bool, table: Path, task):
    lines = [line for path in reads for line in path.read_text().split() if len(line) >= least]
    task.count("kept", len(lines))
    task.report(cpus=task.cpus)
    Path("beside").touch()
    if strict:
        table.write_text(" ".join(lines))
    return len(lines)


def test_a_function_is_called_as_a_run_would_call_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a").write_text("x yy zzz")
    given = {"out": {"table": "sub/t"}, "reads": [Path("a")], "least": "2"}
    tried = try_step(count, "work", strict=True, task=Task(cpus=4), **given)
    assert (tried.out["table"].read_text(), tried.returned) == ("yy zzz", 2)
    assert (tried.counters, tried.reported) == ({"kept": 2}, {"cpus": "4"}) and Path("work/beside").exists()
    with pytest.raises(AssertionError, match=r"count\(\) did not write table"):
        try_step(count, "other", strict="no", **given)
