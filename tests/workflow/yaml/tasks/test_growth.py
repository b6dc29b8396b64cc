"""Small pipelines whose values expand hugely are refused, with the place and the limit."""

import pytest

import workflow
from workflow.model import limits
from workflow.yaml.tasks import plan
from workflow.yaml.tasks.expansion import Budget


def chain(section, first, turn, count=40):
    """A step whose every name is made of the one before, which `turn` writes as @."""
    names = [f"v{n}: " + turn.replace("@", f"${{{{ {section}.v{n - 1} }}}}") for n in range(1, count)]
    return f"steps: {{a: {{run: 'true', {section}: {{v0: {first}, {', '.join(names)}}}}}}}"


def each(count, step):
    return f"tables: {{t: {{values: {{n: {list(range(count))}}}}}}}\n" + step.replace(
        "run:", "each: [n], run:"
    )


def script(filters):
    return f"""steps: {{a: {{run: "echo ${{{{ 'x' {filters} }}}}"}}}}"""


LONG = "x" * 50_000
BOMBS = {
    "text": (chain("with", "x", '"@@"'), "500,000 pieces"),
    "lists": (chain("with", "x", '["@", "@"]'), "500,000 pieces"),
    "maps": (chain("with", "x", '{l: "@", r: "@"}'), "500,000 pieces"),
    "inputs": (chain("in", "pipeline.yaml", '["@", "@"]'), "500,000 pieces"),
    "outputs": (chain("out", "x", '"@@"'), "500,000 pieces"),
    "flags": (script("| flag('-a') " * 36), "500,000 pieces"),
    "long lists": (chain("with", LONG, '["@", "@"]', 16), "256 MiB"),
    "long separator": (script("| flag('-a') " * 15 + f"| join('{LONG}')"), "256 MiB"),
    "long flag": (script("| flag('-a') " * 15 + f"| flag('{LONG}') | lines"), "256 MiB"),
    "deep lists": (chain("with", "x", '["@"]', 2000), "100 levels"),
    "deep filters": (script("| lines " * 2000), "100 levels"),
    "many tasks": (each(2000, chain("with", "x", '["@", "@"]', 18)), "200,000,000 pieces"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_value_past_a_limit_is_refused_once_at_its_place(project, name):
    text, limit = BOMBS[name]
    with pytest.raises(workflow.PipelineError) as caught:
        workflow.load(project.pipeline(text))
    assert all(limit in one.message and one.position.line for one in caught.value.problems)
    assert len(caught.value.problems) == 1


def test_a_long_text_for_each_of_many_tasks_is_refused(project, monkeypatch):
    monkeypatch.setattr(plan, "Budget", lambda: Budget(room=2**20))
    workflow.load(project.pipeline(each(2000, chain("with", "x" * 500, '"@@"', 2))))
    with pytest.raises(workflow.PipelineError, match="the values of all tasks together"):
        workflow.load(project.pipeline(each(2000, chain("with", LONG, '"@@"', 2))))


def test_wf_names_the_place_and_the_limit(project):
    project.pipeline(BOMBS["text"][0])
    assert (said := project.errors()).startswith("pipeline.yaml:1:") and "limit of 500,000 pieces" in said


def test_a_step_file_counts_for_each_step_that_uses_it(project, monkeypatch):
    monkeypatch.setattr(limits, "YAML_NODES", 1000)
    project.write("step.yaml", f"{{run: 'true', with: {{v: {list(range(100))}}}}}")
    steps = ", ".join(f"s{n}: {{use: step.yaml}}" for n in range(20))
    with pytest.raises(workflow.PipelineError, match="with `use` and `defaults` put in"):
        workflow.load(project.pipeline(f"steps: {{{steps}}}"))


def test_values_within_the_limits_are_given_whole(project):
    project.pipeline(
        chain("with", "x", '"@@"', 11).replace("'true'", "'printf ${{ with.v10 }} > t', out: {t: t}")
    )
    project.run()
    assert project.result("a/t") == "x" * 1024
