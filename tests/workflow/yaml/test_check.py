"""Errors are found before anything runs, all at once, with their places."""

import json
import resource
import subprocess

import jsonschema
import pytest
import yaml

import workflow
from harness import REPOSITORY, WF
from workflow.model.frontend import check_before_run
from workflow.model.targets import Targets


def test_every_error_is_reported_in_one_pass(project):
    project.write("s.csv", "sample,reads\na,missing.fq\n")
    project.pipeline("""
        params: {depth: {type: int, default: deep}}
        tables: {t: {file: s.csv, paths: [reads]}}
        steps:
          align:
            each: [sample]
            tools: [no-such-aligner]
            out: {bam: a.bam}
            run: cat ${{ reads }}
          call:
            each: [sample]
            cpu: 4
            memory: 4
            run: cat ${{ align.bma }} ${{ algin.bam }} ${{ smaple }} ${{ params.dpeth }} ${{ out.vcf }}
    """)
    errors = project.errors()
    for name in ("cpus", "bam", "align", "sample", "depth"):
        assert f'did you mean "{name}"?' in errors
    for text in (
        "missing.fq does not exist",
        "no-such-aligner",
        'cannot be "deep"',
        "with its unit",
        "no out.vcf",
    ):
        assert text in errors
    assert "pipeline.yaml:13:14:" in errors and errors.endswith("10 errors\n")
    project.run(status=2)
    assert not project.has("")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("{a: {after: [b], run: x}, b: {after: [a], run: x}}", 'cycle: "a" needs "b", which needs "a"'),
        ("{a: {run: x, run: y}}", "already set"),
        ("{a: {run: x, python: 'a.py:f'}}", "one of run, python"),
        ("{a: {run: x, out: {o: ../o}}}", "not inside"),
        ("{a: {run: x, out: {o: /tmp/o}}}", "not inside"),
        ("{a: {run: x, out: {o: same, p: ./same}}}", "same path"),
        ("{a: {run: 'echo \"${{ n[*] }}\"'}}", "is a list"),
        ("{a: {run: 'echo ${{ n }}'}}", "2 values of n"),
        ("{a: {each: [n], run: 'echo $((${{ n }}))'}}", "arithmetic"),
        ("{a: {each: [n], cpus: '${{ n }}', run: x}}", "`cpus` cannot be"),
        ("{a: {with: {x: '${{ with.y }}', y: '${{ with.x }}'}, run: x}}", "defined by itself"),
        ("{a: {run: 'echo ${{ nope? }}'}}", 'column "nope"'),
        ("{a: {run: 'echo ${{ n[*] or nope.x }}'}}", 'no step "nope"'),
        ("{a: {run: 'echo ${{ task.memory_mb }}'}}", "sets no `memory`"),
        ("{a: {run: x, secrets: [NOT_SET_ANYWHERE]}}", "NOT_SET_ANYWHERE, which is not set"),
        ("{a: {each: [n], when: n == '1' or '2', run: x}}", "alone is not a test"),
        ("{a: {each: [n], when: n > 1, run: x}}", "not a number"),
    ],
)
def test_an_error_is_named(project, steps, message):
    path = project.pipeline(f"tables: {{t: {{values: {{n: [1, 'a[$(touch x)]']}}}}}}\nsteps: {steps}\n")
    with pytest.raises(workflow.PipelineError) as raised:
        check_before_run(workflow.load(path).frontend(), Targets(()))
    assert message in str(raised.value) and "pipeline.yaml:2:" in str(raised.value)


def test_params_come_from_set_then_a_file_then_the_default_and_help_lists_them(project):
    project.pipeline("""
        params:
          a: 010
          b: {default: no, choices: [no, maybe], help: How sure}
          c: {type: file}
        steps:
          show: {out: {text: t}, run: "echo ${{ params.a }} ${{ params.b }} $(cat ${{ params.c }}) > t"}
    """)
    project.write("site/params.yaml", "{a: 1.10, b: maybe, c: beside.txt}")
    project.write("site/beside.txt", "found")
    assert "--set c=" in project.errors()
    project.run("--params", "site/params.yaml", "--set", "b=no")
    assert project.result("show/t") == "1.10 no found\n"
    assert "choose from: no, maybe" in project.errors("--set", "b=yes")
    listed = project.wf("run", "pipeline.yaml", "--help").out
    assert "b=no|maybe  How sure  [default: no]" in listed and "[required]" in listed


def test_a_step_with_no_tasks_says_so(project):
    project.pipeline("{params: {on: no}, steps: {a: {when: params.on, run: x}}}")
    assert "no tasks" in project.plan() and "no tasks" in project.run().err


def test_the_starter_project_runs_and_is_never_overwritten(project):
    project.wf("init")
    project.run()
    assert project.result("summary/summary.tsv") == "sample\treads\tgc\nliver\t3\t0.600\nbrain\t2\t0.200\n"
    assert "overwrite" in project.wf("init", status=2).err


def test_the_schema_accepts_the_examples_and_refuses_an_unknown_key(project):
    schema = json.loads(project.wf("schema").out)
    examples = [yaml.safe_load(path.read_text()) for path in REPOSITORY.glob("pipelines/*/pipeline.yaml")]
    assert len(examples) >= 4
    for example in examples:
        jsonschema.validate(example, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"steps": {"a": {"cpu": 1}}}, schema)


def laughs():
    levels = "".join(f"  p{n + 1}: &p{n + 1} [{', '.join([f'*p{n}'] * 10)}]\n" for n in range(12))
    return f"params:\n  p0: &p0 [lol]\n{levels}"


PRODUCT = "tables: {a: {file: a.csv}, b: {file: b.csv}}\nsteps: {s: {each: [a, b], run: x%s}}"


@pytest.mark.parametrize(
    "pipeline",
    [
        laughs(),
        "params: " + "[" * 100,
        "# " + "x" * 5_000_000,
        PRODUCT % "",
        PRODUCT % ", when: a != b",
        "tables: {a: {file: a.csv}, b: {file: c.csv}}\nsteps: {s: {each: [a, c], run: x}}",
    ],
    ids=["aliases", "nesting", "size", "product", "filtered product", "many-to-many join"],
)
def test_past_a_limit_the_refusal_is_clear_and_needs_little_memory(project, pipeline):
    project.pipeline(pipeline)
    project.write("a.csv", "a,group\n" + "".join(f"{n},g\n" for n in range(20_000)))
    project.write("b.csv", "b\n" + "".join(f"{n}\n" for n in range(20_000)))
    project.write("c.csv", "c,group\n" + "".join(f"{n},g\n" for n in range(20_000)))

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))

    done = subprocess.run(
        [WF, "plan", "pipeline.yaml"], cwd=project.root, capture_output=True, text=True, preexec_fn=cap
    )
    assert done.returncode == 2
    assert "limit of" in done.stderr
