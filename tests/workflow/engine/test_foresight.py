"""A generator starts while the tasks that are likely to need it wait for a value or a table."""

import pytest

from harness import eventually

WAYS_TO_WAIT = {
    "a value": ("{}", "each: [sample], when: sample == 'a' and qc.ok == 'yes'"),
    "a filter's table": (
        '{q: {file: "${{ qc.table }}", columns: [kept]}}',
        "each: [sample], when: kept == 'yes'",
    ),
    "chunks": ('{q: {file: "${{ qc.table }}", columns: [kept]}}', "each: [sample, kept]"),
}


def write(project, way="a value", passes="yes", index="touch f", used="index.f"):
    tables, keys = WAYS_TO_WAIT[way]
    project.pipeline(f"""
        params: {{given: {{type: file, default: pipeline.yaml}}}}
        tables:
          <<: {tables}
          samples: {{file: samples.csv}}
        steps:
          index: {{kind: generator, each: [genome], out: {{f: f}}, run: 'touch "$SCRATCH/tried"; {index}'}}
          qc:
            each: [sample]
            when: sample == 'a'
            out: {{table: q.tsv, ok: {{path: ok, type: text}}}}
            run: |
              until [ -e "$SCRATCH/go" ]; do sleep 0.02; done
              printf 'kept\\n{passes}\\n' > q.tsv; echo {passes} > ok
          align: {{{keys}, out: {{f: f}}, run: "cat ${{{{ {used} }}}} > f"}}
    """)
    project.write("samples.csv", "sample,genome\na,human\nb,mouse\n")


def run_with_slow_qc(project, *targets, status=0, until=None):
    running = project.start("run", "pipeline.yaml", "--json", "-j2", *targets)
    eventually(until or (project.scratch / "tried").exists)
    (project.scratch / "go").touch()
    return project.finish(running, status)


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
@pytest.mark.parametrize("targets", [(), ("align",)])
def test_only_the_index_that_will_be_needed_is_built_meanwhile(project, way, targets):
    write(project, way)
    assert run_with_slow_qc(project, *targets).submitted == {"index": 1, "qc": 1, "align": 1}
    assert project.has("index/human/f")


def has_run_for_two_seconds(project):
    return project.has(".wf/status.json") and project.wf("status", "--json", status=None).json["seconds"] > 2


def test_an_index_that_a_param_replaces_is_not_built(project):
    write(project, "chunks", used="params.given or index.f")
    done = run_with_slow_qc(project, until=lambda: has_run_for_two_seconds(project))
    assert done.submitted == {"qc": 1, "align": 1}


def has_failed(project):
    return project.has(".wf/journal.jsonl") and '"failed"' in project.result(".wf/journal.jsonl")


def test_its_failure_fails_no_run_that_turns_out_not_to_need_it(project):
    write(project, passes="no", index="exit 3")
    done = run_with_slow_qc(project, "--fail-fast", until=lambda: has_failed(project))
    assert "index/human, which was started ahead of need, failed" in done.err
    assert (done.json["failures"], done.submitted) == ([], {"qc": 1})
    assert not project.run().submitted


def test_its_failure_counts_once_it_is_needed(project):
    write(project, index="exit 3")
    done = run_with_slow_qc(project, status=1, until=lambda: has_failed(project))
    assert [one["task"] for one in done.json["failures"]] == ["index/human"]
    assert done.counted("blocked") == {"align": 1}


def test_a_generator_that_needs_an_ordinary_unwanted_task_waits(project):
    write(project, passes="no", index="cat ${{ prepare.f }} > f")
    project.edit("pipeline.yaml", "  qc:\n", "  prepare: {out: {f: f}, run: touch f}\n  qc:\n")
    done = run_with_slow_qc(project, "align", until=lambda: has_run_for_two_seconds(project))
    assert done.submitted == {"qc": 1}
