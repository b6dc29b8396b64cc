"""`conda` and `modules`, with the real micromamba and Environment Modules, here and on clusters."""

# ruff: noqa: F811
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from clusters.bench import Site
from clusters.fixtures import cluster, gridengine, slurm, wrap_programs  # noqa: F401
from clusters.ranks import hosts  # noqa: F401

from harness import Project, eventually
from software import FIFTY, conda, image, modules, python_step  # noqa: F401

TREE = """
    steps:
      look:
        conda: [tree]
        tools: [tree]
        out: {where: where}
        run: tree --version && type -P tree > where
"""


def test_fifty_tasks_share_one_build_which_a_change_of_packages_replaces(project, conda):
    project.write("env.yaml", "name: a\ndependencies: [tree]\n")
    project.pipeline(f"""
        {FIFTY}
        steps:
          look:
            each: [n]
            conda: env.yaml
            run: type -P tree > where
    """)
    project.plan()
    assert not (project.scratch / "builds").exists()
    done = project.run()
    assert done.submitted == {"look": 50} and len(conda()) == 1
    assert re.search(r"conda environment env.yaml \(\w+\): building", done.err)
    assert project.result("look/49/where").startswith(f"{project.root}/results/.wf/software/")

    project.write("env.yaml", "# Only the name differs.\nname: b\ndependencies:\n  - tree\n")
    shutil.rmtree(project.root / "results/.wf/software")
    assert not project.run().submitted and len(conda()) == 1
    project.edit("env.yaml", "tree", "tree>=2")
    assert "conda changed from [tree] from [conda-forge] to [tree>=2]" in project.plan()


@pytest.mark.parametrize("victim", ["wf", "builder", "interrupted"])
def test_a_build_that_did_not_finish_is_never_used(project, conda, victim):
    project.pipeline(TREE)
    (hold := project.scratch / "hold").touch()
    process = project.start("run", "pipeline.yaml")
    eventually((project.scratch / "linked").exists)
    (half,) = project.root.glob("results/.wf/software/*/try-*/env/bin/tree")
    if victim == "builder":
        os.kill(int(conda()[0]), signal.SIGKILL)
        assert re.search("signal 9|exit status 137", project.finish(process, 1).err)
    else:
        process.send_signal(signal.SIGKILL if victim == "wf" else signal.SIGINT)
        project.finish(process, -signal.SIGKILL if victim == "wf" else 130)
    hold.unlink()
    project.run()
    assert len(conda()) == 2 and not half.exists()
    assert Path(project.result("look/where").strip()).exists()


def test_two_projects_at_once_share_one_build_through_the_store(project, conda, tmp_path):
    (hold := project.scratch / "hold").touch()
    with closing(Project(tmp_path / "other", project.scratch)) as other:
        other.env = project.env
        for one in (project, other):
            one.pipeline(TREE)
            one.write("site.yaml", "store: ../store\n")
        first = project.start("run", "pipeline.yaml", "--profile", "site.yaml")
        eventually((project.scratch / "linked").exists)
        second = other.start("run", "pipeline.yaml", "--profile", "site.yaml")
        assert any("waiting for another run" in line for line in second.stderr)
        hold.unlink()
        project.finish(first)
        other.finish(second)
        assert len(conda()) == 1
        assert project.result("look/where") == other.result("look/where")
        assert other.result("look/where").startswith(f"{tmp_path}/store/software/")


def test_moved_results_get_an_environment_that_fits_their_new_place(project, conda):
    project.pipeline(TREE)
    project.run("-o", "old")
    (project.root / "old").rename(project.root / "results")
    project.run("--force", "look")
    assert len(conda()) == 2 and "/results/.wf/" in project.result("look/where")


def test_a_lock_file_and_a_users_own_environment(project, conda):
    create = ["micromamba", "create", "-qy", "-p", project.root / "own", "-c", "conda-forge", "tree"]
    subprocess.run(create, check=True)
    records = [json.loads(path.read_text()) for path in project.root.glob("own/conda-meta/*.json")]
    project.write("env.lock", "# locked\n@EXPLICIT\n" + "\n".join(record["url"] for record in records))
    project.write("own/etc/conda/activate.d/hook.sh", 'export HOOKED="yes$NEVER_SET"\n')
    project.write("own/etc/conda/env_vars.d/a.json", '{"DATA": "a b"}')
    project.env["PYTHONPATH"] = "/the/users/own"
    project.pipeline("""
        steps:
          locked: {conda: env.lock, run: type -P tree > where}
          own:
            conda: ./own
            run: echo "$(type -P tree) $HOOKED $DATA ${PYTHONPATH-unset}" > seen
          lacking: {conda: env.lock, tools: [no-such-tool], run: touch "$SCRATCH/ran"}
    """)
    done = project.run(status=1)
    assert "needs the program no-such-tool" in done.err and not (project.scratch / "ran").exists()
    assert "/.wf/software/" in project.result("locked/where") and len(conda()) == 1
    assert project.result("own/seen") == f"{project.root}/own/bin/tree yes a b unset\n"
    project.write("own/conda-meta/new-1-0.json", "{}")
    assert 'conda: the content of "own" changed' in project.plan("own")


def test_a_build_that_fails_says_why_and_stops_only_its_tasks(project, conda):
    project.pipeline("""
        defaults: {conda: [tree=0.0.0]}
        steps:
          needs: {run: "true"}
          free: {conda: [], run: "true"}
    """)
    done = project.run(status=1)
    assert done.counted("failed") == {"needs": 1} and project.has("free")
    assert "0.0.0" in Path(re.search(r"printed is in (\S+)", done.err)[1]).read_text()


def test_a_python_step_runs_in_an_environment_without_wf(project, conda):
    project.write(
        "env.yaml", "channels: [conda-forge, nodefaults]\ndependencies: [python=3.12, {pip: [six]}]"
    )
    assert "/.wf/software/" in python_step(project, "conda: env.yaml")
    assert list(project.root.glob("results/.wf/software/*/ready/env/lib/python3.12/site-packages/six.py"))


def test_a_python_step_uses_wfs_own_python_if_the_environment_has_none(project, conda):
    project.write(
        "code.py",
        "import shutil, sys\ndef f(said):\n    said.write_text(sys.prefix + shutil.which('tree'))\n",
    )
    project.pipeline("steps: {a: {conda: tree, python: 'code.py:f', out: {said: said}}}")
    project.run()
    assert project.result("a/said").startswith(f"{sys.prefix}{project.root}/results/.wf/software/")


def test_modules_are_checked_and_fingerprinted(project, modules):
    project.pipeline("""
        params: {version: "1"}
        steps:
          a:
            modules: lab/${{ params.version }}
            tools: [lab-tool]
            run: lab-tool; echo $NEVER_SET
    """)
    assert "NEVER_SET: unbound variable" in project.run(status=1).err
    project.edit("pipeline.yaml", "; echo $NEVER_SET", "")
    project.run()
    assert "modules changed from lab/1 to lab/2" in project.plan("--set", "version=2")
    assert "the module lab/3 did not load" in project.errors("--set", "version=3")
    project.edit("pipeline.yaml", "[lab-tool]", "[lab-tool, no-such-tool]")
    assert "needs the program no-such-tool" in project.errors()


def test_a_module_can_supply_the_container_runtime(project, modules, image):
    wrap_programs(modules / "bin", {"singularity": 'exec "$APPTAINER" "$@"'})
    project.env["APPTAINER"] = shutil.which("apptainer")
    project.write("site.yaml", "container: {runtime: singularity}")
    project.pipeline(
        f"steps: {{a: {{modules: lab/1, container: {image}, run: 'only-inside <<< $WF_ATTEMPT > a'}}}}"
    )
    project.run("--profile", "site.yaml")
    assert "/attempts/" in project.result("a/a")


def test_mpi_ranks_on_other_hosts_see_a_module(project, modules, hosts):
    hosts.env["MODULEPATH"] = project.env["MODULEPATH"]
    hosts.pipeline("steps: {a: {modules: lab/1, mpi: {ranks: 2}, run: '${{ task.mpi }} lab-tool > seen'}}")
    hosts.run(*hosts.profile("a slots=1\nb slots=1\n"))
    assert hosts.result("a/seen") == f"{modules}/python {modules}/lib yes\n" * 2


def test_each_kind_of_software_runs_on_a_cluster(project, cluster, conda, image, modules):
    """The module's variables reach its tool, and harm neither the worker nor the next task of its job."""
    project.write("code.py", "import os\ndef f(said):\n    said.write_text(os.environ['HOOKED'])\n")
    project.pipeline(f"""
        tables: {{keys: {{values: {{n: [a, b]}}}}}}
        steps:
          with_conda: {{conda: tree, run: "echo $HOSTNAME > host; type -P tree > seen"}}
          with_image: {{container: {image}, run: "echo $HOSTNAME | only-inside > host"}}
          with_module: {{each: n, modules: lab/1, run: "echo $HOSTNAME > host; lab-tool > seen"}}
          with_function: {{modules: lab/1, python: "code.py:f", out: {{said: said}}}}
    """)
    with closing(Site(project, cluster)) as site:
        site.profile(pack=2)
        site.run()
    for task in ("with_conda", "with_image", "with_module/a", "with_module/b"):
        assert project.result(f"{task}/host").strip() in cluster.nodes
    assert "/.wf/software/" in project.result("with_conda/seen")
    assert project.result("with_module/b/seen") == f"{modules}/python {modules}/lib yes\n"
    assert project.result("with_function/said") == "yes"
