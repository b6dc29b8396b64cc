"""Failures that bash would swallow, and processes that outlive their script."""

import subprocess

import psutil
import pytest

from harness import eventually
from steps.attempt import UNSEEN_FAILURE, Attempt, Promised
from steps.run.background import Background, Verdict
from workflow.yaml.bash import compile_script


def fails(script, folder):
    body = compile_script([script]).body
    # Reading the output to its end waits for the background too.
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-O", "inherit_errexit", "-c", body],
        cwd=folder,
        env={"WF_ATTEMPT": str(folder), "PATH": "/usr/bin:/bin"},
        capture_output=True,
        text=True,
    )
    assert "syntax error" not in done.stderr and "not found" not in done.stderr
    return bool(done.returncode) or (folder / UNSEEN_FAILURE).exists()


@pytest.mark.parametrize(
    "script",
    [
        "wc -l < <(echo a; false)",
        "paste <(seq 3) <(seq 3; exit 2)",
        "cat <(cat <(false))",
        "cat <(false | cat)",
        "cat <(sh -c 'kill -9 $$')",
        "while read -r x; do :; done < <(false)",
        "f() { mapfile -t a < <(false); }; f",
        'echo "$(cat <(false))"',
        "x=`cat <(false)`",
        "cat <(yes | head -1; echo never)",
        "echo a | tee >(cat; sleep 0.2; false) >/dev/null",
        "echo a > >(cat; exit 3)",
        "false & true & wait",
        "# wait - for both\nfalse & wait",
        'for i in 3 0; do (exit $i) & ids+=($!); done; wait "${ids[@]}"',
        "true & (sleep 0.2; false) & wait -n; wait",
        "absent-program 2>/dev/null & wait",
        "# beware the OOM killer\nsh -c 'kill -9 $$' & wait",
        "sh -c 'kill $$' & wait",
        "trap : EXIT; false & while kill -0 $! 2>/dev/null; do sleep 0.01; done",
        "cat <<E\n$(wc -l < <(false))\nE",
        "for i in 1 2; do (sleep 0.1; test $i = 1) & done; wait",
        "mkfifo p; (exec >p; false) & cat p; while kill -0 $! 2>/dev/null; do sleep 0.01; done",
    ],
)
def test_a_failure_out_of_sight_counts(tmp_path, script):
    assert fails(script, tmp_path)


@pytest.mark.parametrize(
    "script",
    [
        "head -1 <(yes)",
        "head -1 <(trap '' PIPE; yes)",
        "cat <(yes | awk '{print; next}' | head -1)",
        "cat <(grep x /dev/null || true) <()",
        "set +e; cat <(false)",
        "echo '<(false)' \"a & b\" # <(false) &",
        "cat <<'E'\n<(false) &\nE",
        "(( 1 <(2) && 3 & 1 )); [[ a < b && b ]]; true &>/dev/null |& cat",
        "exec > >(cat >log); echo a",
        "f() { cat <(echo a) & wait; }; export -f f; bash -ec f",
        "sleep 60 & kill $!; wait",
        "false & wait $! || true",
        "false & wait || true",
        "false & wait \\\n $! || true",
        "true & sleep 1 & wait -n; wait",
        "false & wait -n || true; wait",
        "(trap 'exit 1' TERM; sleep 0.3) & sleep 0.1; kill $!; wait",
        "sleep 60 & kill %1; wait",
        "sleep 60 & /bin/kill $!; wait",
        "trap : EXIT; true & wait # the end",
        "case a in a) true & ;; esac; (true &); true & wait | cat",
        "cat <<E &\ntext\nE\nwait",
    ],
)
def test_what_is_no_failure_is_left_alone(tmp_path, script):
    assert not fails(script, tmp_path)


@pytest.mark.parametrize(
    ("script", "verdicts"),
    [
        ("touch out; exec sleep 60 <out", [Verdict.HELPERS]),
        ("touch out; exec sleep 60 >server.log", [Verdict.HELPERS]),
        ("exec sleep 60 >out", [Verdict.WAIT] * 5 + [Verdict.STUCK]),
        ("exec sleep 60", [Verdict.WAIT] * 5 + [Verdict.STUCK]),
    ],
)
def test_what_becomes_of_an_idle_process(tmp_path, script, verdicts):
    (work := tmp_path / "work").mkdir()
    attempt = Attempt("a", "a", str(tmp_path), "", outputs={"it": Promised("out")})
    with psutil.Popen(["bash", "-c", script], cwd=work) as process:
        try:
            eventually(lambda: process.name() == "sleep")
            background = Background(attempt, "/nowhere", [process])
            assert [background.verdict([process]) for _ in verdicts] == verdicts
            if len(verdicts) > 1 and (work / "out").exists():
                (work / "out").write_bytes(bytes(200_000))
                assert background.verdict([process]) is Verdict.WAIT
        finally:
            process.kill()


def test_through_wf(project):
    project.pipeline("""
        steps:
          cut: {out: {o: o}, run: "wc -l < <(echo a; exit 7) > o"}
          late: {out: {o: o}, run: "echo a > >(cat > o; sleep 0.3; exit 8)"}
          slow: {out: {o: o}, run: "echo a > >(sleep 0.5; cat > o)"}
          helper: {out: {o: o}, run: "exec > >(cat > all.log); echo a > o; tail -F o > seen.log &"}
    """)
    done = project.run(status=1)
    assert {failure["task"] for failure in done.json["failures"]} == {"cut", "late"}
    assert "a command inside <(...) failed with exit status 7" in done.err
    assert "helper: it left idle processes behind" in done.err
    assert project.result("slow/o") == project.result("helper/o") == "a\n"
