"""Settings from outside a pipeline: a step's `with`, and a profile's steps, GPUs and caps."""

import pytest

from schedulers.backends.commands import BackendError
from schedulers.backends.slurm.request import GPUS
from schedulers.backends.spelling import gpu_options
from schedulers.local.gpus import local_devices
from schedulers.profile import GpuSettings, Profile
from steps.attempt import Resources

FLAGS = """
    steps:
      align:
        with: {mode: fast, args: [-k, 19]}
        out: {o: o}
        run: printf '%s|' ${{ with.mode }} ${{ with.args? }} > o
      other: {run: 'true'}
"""


def settings(project, *words):
    steps = project.wf("plan", "pipeline.yaml", "--settings", "--json", *words).json["steps"]
    return {
        name: {key: tuple(one.values()) for key, one in step["settings"].items()}
        for name, step in steps.items()
    }


def test_a_steps_with_is_replaced_and_fingerprinted(project):
    project.pipeline(FLAGS)
    project.run()
    assert project.run("--set", "align.mode=${{ a }} $(b)", "--set", "align.args=-R 'a b'").submitted == {
        "align": 1
    }
    assert project.result("align/o") == "${{ a }} $(b)|-R|a b|"
    assert "align.mode" in project.wf("clean", "pipeline.yaml", status=2).err
    project.write("p.yaml", "align.mode: slow\nalign.args: []\n")
    project.run("--params", "p.yaml")
    assert project.result("align/o") == "slow|"
    shown = settings(project, "--params", "p.yaml", "--set", "align.args=-x")["align"]
    assert (shown["with.mode"], shown["with.args"]) == (("slow", "p.yaml:1"), ("[-x]", "--set"))


@pytest.mark.parametrize(
    ("setting", "complaint"), [("align.mod=x", 'did you mean "mode"'), ("algn.mode=x", 'no step "algn"')]
)
def test_a_setting_that_names_nothing_is_refused(project, setting, complaint):
    project.pipeline(FLAGS)
    assert complaint in project.errors("--set", setting)


def test_a_name_beats_a_pattern_and_that_a_label(project):
    project.write("sub.yaml", "steps: {a: {run: ls}, b: {run: ls, cpus: 9}}")
    project.pipeline("""
        defaults: {retries: 2}
        steps: {qc: {pipeline: sub.yaml, labels: [big]}, big: {labels: big, run: ls}, plain: {run: ls}}
    """)
    project.write(
        "site.yaml",
        """
        steps:
          qc.a: {cpus: 2}
          qc.*: {cpus: 3}
          label:big: {cpus: 64, memory: 1G}
          label:huge: {cpus: 1}
          x*: {cpus: 1}
        max: {cpus: 32}
        """,
    )
    shown = settings(project, "--profile", "site.yaml")
    assert {name: one["cpus"][0] for name, one in shown.items()} == {
        "qc.a": "2",
        "qc.b": "3",
        "big": "32",
        "plain": "1",
    }
    assert shown["qc.a"]["memory"] == ("1G", "site.yaml:4") and shown["qc.a"]["retries"] == (
        "2",
        "pipeline.yaml:1",
    )
    assert "cpus     2  # site.yaml:2" in project.plan("--settings", "--profile", "site.yaml")
    warnings = project.wf("check", "pipeline.yaml", "--profile", "site.yaml").err
    assert (
        warnings.count("warning") == 2 and 'matches "label:huge"' in warnings and 'matches "x*"' in warnings
    )


def test_a_profiles_env_is_fingerprinted_and_its_software_replaces_the_steps(project):
    project.pipeline("steps: {a: {env: {A: 1, B: 2}, conda: [absent], out: {o: o}, run: 'echo $A $B > o'}}")
    project.write("site.yaml", "steps: {'*': {conda: [], env: {B: 3}}}")
    project.run("--profile", "site.yaml")
    assert project.result("a/o") == "1 3\n"
    project.write("more.yaml", "steps: {'*': {env: {A: 5}}}")
    assert project.run("--profile", "site.yaml", "--profile", "more.yaml").submitted == {"a": 1}
    assert project.result("a/o") == "5 3\n"


def test_memory_grows_with_the_inputs_up_to_the_cap(project):
    project.write("small.dat", b"x" * 2**20)
    project.write("large.dat", b"x" * 2**23)
    project.write("site.yaml", "max: {memory: 150M}")
    project.pipeline("""
        tables: {t: {glob: "{name}.dat"}}
        steps:
          a:
            each: [name]
            in: {data: "${{ path }}"}
            memory: {base: 100M, per_gb: 10G}
            out: {o: o}
            run: echo ${{ task.memory_mb }} > o
    """)
    project.run("--profile", "site.yaml")
    assert (project.result("a/small/o"), project.result("a/large/o")) == ("110\n", "150\n")
    assert project.run().submitted == {}


def test_a_doubled_request_is_capped(project):
    project.write("site.yaml", "max: {time: 1s}")
    project.pipeline("steps: {a: {time: 1h, retries: 1, run: sleep 100}}")
    done = project.run("--profile", "site.yaml", status=1)
    assert (
        "with 1s, the profile's `max`" in done.err
        and "the limit was 1 s" in done.json["failures"][0]["message"]
    )


def test_the_pool_never_gives_one_gpu_to_two_tasks(project):
    project.pipeline("""
        tables: {t: {values: [{n: 1, g: 1}, {n: 2, g: 1}, {n: 3, g: 2}, {n: 4, g: 1}, {n: 5, g: 1}]}}
        steps:
          a:
            each: [n]
            gpus: ${{ g }}
            out: {o: o}
            run: |
              cd "$SCRATCH"; mkdir ${CUDA_VISIBLE_DEVICES//,/ }; sleep 0.2; rmdir ${CUDA_VISIBLE_DEVICES//,/ }; cd -
              echo $CUDA_VISIBLE_DEVICES > o
    """)
    project.env["CUDA_VISIBLE_DEVICES"] = "4"
    assert "asks for 2 GPUs, and wf finds 1" in project.errors()
    project.env["CUDA_VISIBLE_DEVICES"] = "4,6"
    project.run("-j", "8")
    assert project.result("a/3/o") == "4,6\n" and {project.result(f"a/{n}/o") for n in "1245"} <= {
        "4\n",
        "6\n",
    }
    project.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    assert project.run().submitted == {}


@pytest.mark.parametrize(
    ("visible", "devices"),
    [("0, 2", ["0", "2"]), ("", []), ("1,-1,2", ["1"]), ("GPU-8932f937", ["GPU-8932f937"])],
)
def test_the_pools_devices_are_those_that_cuda_would_show(visible, devices):
    assert local_devices((), {"CUDA_VISIBLE_DEVICES": visible}) == devices


def test_gpus_are_asked_for_in_the_sites_spelling():
    plain, typed = Resources(gpus=2), Resources(gpus=1, gpu_type="a100")
    assert [gpu_options(one, Profile(), *GPUS) for one in (Resources(), plain, typed)] == [
        "",
        "--gres=gpu:2",
        "--gres=gpu:a100:1",
    ]
    site = Profile(gpus=GpuSettings("-l cuda={gpus}", "-l cuda={gpus},model={gpu_type}"))
    assert [gpu_options(one, site, *GPUS) for one in (plain, typed)] == [
        "-l cuda=2",
        "-l cuda=1,model=a100",
    ]
    with pytest.raises(BackendError, match="typed_request"):
        gpu_options(typed, Profile(), "-l gpu={gpus}")
