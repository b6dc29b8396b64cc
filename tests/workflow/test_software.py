"""`conda`, `container` and `modules`, with the real micromamba, Apptainer and Environment Modules."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from clusters.bench import Site
from clusters.fixtures import cluster, gridengine, slurm, wrap_programs  # noqa: F401
from clusters.ranks import hosts  # noqa: F401

from harness import Project, eventually, need_tools

FIFTY = f"tables: {{keys: {{values: {{n: {list(range(50))}}}}}}}"
TREE = """
    steps:
      look:
        conda: [tree]
        tools: [tree]
        out: {where: where}
        run: tree --version && type -P tree > where
"""
# A builder that notes each call, and on demand stops once all the files are there.
HELD_BUILDER = """
    echo $$ >> "$SCRATCH/builds"
    "$real" "$@" || exit
    touch "$SCRATCH/linked"
    while [ -e "$SCRATCH/hold" ]; do sleep 0.05; done
"""
FUNCTION = """
    import datetime, importlib.util, multiprocessing, sys
    from pathlib import Path

    import helper
    from steps import Task

    def describe(reads: Path, said: Path, size: int, day: datetime.date, task: Task):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            doubled = pool.apply(helper.double, (size,))
        task.count("reads", 3)
        has_wf = any(map(importlib.util.find_spec, ["msgspec", "blake3"]))
        said.write_text(f"{reads.read_text()} {doubled} {day.year} {task.name} {has_wf} {sys.prefix}")
"""


def install(box, program, as_name=None):
    libraries = re.findall(r"/\S+", subprocess.run(["ldd", program], capture_output=True, text=True).stdout)
    for source, place in [
        (program, f"/bin/{as_name or Path(program).name}"),
        *zip(libraries, libraries, strict=True),
    ]:
        (target := box / place[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """bash and cat, and `only-inside`, which the host lacks."""
    need_tools("apptainer")
    box = tmp_path_factory.mktemp("image") / "box"
    for program, name in [
        ("bash", None),
        ("bash", "sh"),
        ("cat", None),
        ("sleep", None),
        ("cat", "only-inside"),
    ]:
        install(box, shutil.which(program), name)
    subprocess.run(["apptainer", "--silent", "build", f"{box}.sif", box], check=True)
    return Path(f"{box}.sif")


@pytest.fixture
def sandbox(project, image):
    box = shutil.copytree(image.with_suffix(""), project.root / "box")
    for folder in ("dev", "proc", "sys", "etc", "tmp", "var/tmp", "usr"):
        (box / folder).mkdir(parents=True, exist_ok=True)
    return box


@pytest.fixture
def conda(project):
    need_tools("micromamba")
    project.env["PATH"] = wrap_programs(project.scratch / "bin", {"micromamba": HELD_BUILDER})
    return lambda: (project.scratch / "builds").read_text().split()


@pytest.fixture
def modules(project):
    """The module lab/1, whose libraries would break wf's own Python."""
    need_tools("modulecmd")
    lab = project.scratch / "lab"
    project.write(lab / "bin/lab-tool", '#!/bin/sh\necho "$PYTHONPATH $LD_LIBRARY_PATH $HOOKED"\n').chmod(
        0o755
    )
    for name in ("msgspec", "blake3", "psutil"):
        project.write(lab / f"python/{name}.py", "raise SystemExit('the wrong library')\n")
    project.write(lab / "hook.sh", 'export HOOKED="yes$NEVER_SET"\nfalse\ntrue\n')
    for version in "12":
        project.write(
            lab / f"files/lab/{version}",
            f"""
            #%Module
            prepend-path PATH {lab}/bin
            setenv PYTHONPATH {lab}/python
            setenv LD_LIBRARY_PATH {lab}/lib
            puts stdout {{source {lab}/hook.sh;}}
            """,
        )
    project.env["MODULEPATH"] = str(lab / "files")
    return lab


def python_step(project, software):
    project.write("code.py", FUNCTION)
    project.write("helper.py", "def double(n):\n    return 2 * n\n")
    project.write("reads.txt", "ACGT")
    project.pipeline(f"""
        steps:
          describe:
            {software}
            python: code.py:describe
            in: {{reads: reads.txt}}
            with: {{size: 1e3, day: 2024-02-29}}
            out: {{said: said}}
    """)
    assert project.run().json["steps"]["describe"]["counters"] == {"reads": 3}
    *said, prefix = project.result("describe/said").split()
    assert said == ["ACGT", "2000", "2024", "describe", "False"]
    return prefix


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


def test_a_python_step_runs_in_a_container_without_wf(project, sandbox):
    """The image's Python is the host's, which spares copying it."""
    python, system = os.path.realpath(sys.executable), sys.base_prefix
    for folder in ("lib", "lib64"):
        shutil.rmtree(sandbox / folder, ignore_errors=True)
        (sandbox / folder).symlink_to(f"usr/{folder}")
    project.write(sandbox / "opt/python3", f'#!/bin/sh\nexec {python} -S "$@"\n').chmod(0o755)
    project.env["APPTAINER_BIND"] = ",".join(f"{path}:{path}:ro" for path in {"/usr", system})
    project.env["APPTAINERENV_PREPEND_PATH"] = "/opt"
    assert python_step(project, "container: box/") == system


def test_a_container_sees_its_inputs_read_only_and_nothing_else(project, image, tmp_path):
    (raw := tmp_path / 'raw, "odd": $x').mkdir()
    (raw / "a.bam").write_text("bam\n")
    project.write(tmp_path / "hidden/file", "")
    project.write(tmp_path / "far/links/a.bam.bai", "bai\n")
    (tmp_path / "far/links/a.bam").symlink_to(f"../../{raw.name}/a.bam")
    (project.root / "data").symlink_to(tmp_path / "far/links")
    project.env |= {"TOKEN": "t $(x) 'o\"k", "OF_THE_HOST": "1"}
    project.pipeline(f"""
        params: {{image: {{type: file}}, text: "a $(b) 'c"}}
        steps:
          first: {{out: {{made: made}}, run: echo made > made}}
          look:
            container: ${{{{ params.image }}}}
            tools: [only-inside]
            in: {{bam: data/a.bam}}
            env: {{GIVEN: "${{{{ params.text }}}}", LD_LIBRARY_PATH: /none}}
            secrets: [TOKEN]
            run: |
              only-inside ${{{{ in.bam }}}} ${{{{ in.bam }}}}.bai ${{{{ first.made }}}} > read
              for file in ${{{{ in.bam }}}} ${{{{ first.made }}}}; do (echo >> "$file") 2>> refused || true; done
              echo "$GIVEN|$TOKEN|${{OF_THE_HOST-}}|"${{{{ params.text }}}} > values
              [[ ! -e {tmp_path}/hidden ]]
              echo > "$TMPDIR/a"; echo > /tmp/b; echo > ~/c; echo > "$WF_CHECKPOINT/d"
              echo seen+=2 >> "$WF_STATUS"
    """)
    assert project.run("--set", f"image={image}").json["steps"]["look"]["counters"] == {"seen": 2}
    assert project.result("look/read") == "bam\nbai\nmade\n"
    assert project.result("look/refused").count("Read-only file system") == 2
    assert project.result("look/values") == "a $(b) 'c|t $(x) 'o\"k||a $(b) 'c\n"
    shown = project.wf("logs", "look").out
    assert "only-inside" in shown and "$(x)" not in shown


def test_a_container_gathers_from_many_folders(project, image, tmp_path):
    for n in range(1500):
        project.write(tmp_path / f"raw/{n}/reads", f"{n}\n")
    project.pipeline(f"""
        tables: {{files: {{glob: "{tmp_path}/raw/{{n}}/reads"}}}}
        steps:
          gather:
            container: {image}
            run: cat ${{{{ path[*] }}}} > all; cat /proc/mounts > mounts
    """)
    project.run()
    assert project.result("gather/all").split() == [str(n) for n in range(1500)]
    assert project.result("gather/mounts").count(f"{tmp_path}/raw") == 1


def test_a_container_is_strict_and_ends_when_its_time_is_up(project, image):
    project.pipeline(f"""
        defaults: {{container: {image}}}
        steps:
          piped: {{run: "false | true; true"}}
          slow: {{time: 2s, run: sleep 600}}
    """)
    why = {failure["task"]: failure["message"] for failure in project.run(status=1).json["failures"]}
    assert "exit status 1" in why["piped"] and "ran out of time" in why["slow"]


def test_a_sandbox_is_fingerprinted_by_content_and_checked_for_tools(project, sandbox):
    (sandbox / "bin/loop").symlink_to(".")
    project.pipeline("steps: {a: {container: ./box, tools: [only-inside], run: 'true'}}")
    project.run()
    (sandbox / "bin/cat").touch()
    assert not project.run().submitted
    project.write(sandbox / "etc/new", "")
    assert 'container: the content of "box" changed' in project.plan()
    project.edit("pipeline.yaml", "only-inside", "ls")
    assert "needs the program ls, which its software does not have" in project.errors()


def test_an_image_is_pulled_once(project, image):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.command)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=image.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        project.pipeline(f"""
            {FIFTY}
            steps:
              look:
                each: [n]
                container: http://127.0.0.1:{server.server_port}/{image.name}
                run: echo ${{{{ n }}}} | only-inside > n
        """)
        project.run(*(f"look/{n}" for n in range(6)))
        project.run("look/49")
        server.shutdown()
    assert asked.count("GET") == 1 and project.result("look/49/n") == "49\n"


@pytest.mark.parametrize("runtime", ["docker", "podman"])
def test_the_command_line_for_a_runtime_that_is_not_run_here(project, runtime):
    """A stand-in, which notes its arguments and runs the script on the host."""
    script = 'echo "${@@Q}" >> "$SCRATCH/calls"; case $1 in image) exit 1;; run) bash "${@: -1}";; esac'
    project.env["PATH"] = wrap_programs(project.scratch / "bin", {"docker": script, "podman": script})
    project.env["TOKEN"] = "hush"
    project.write("site.yaml", f"container: {{runtime: {runtime}, options: --gpus all}}")
    project.write("reads", "")
    project.pipeline(
        "steps: {a: {container: 'lab/tool:1', in: {r: reads}, secrets: TOKEN, run: 'echo $TOKEN > t'}}"
    )
    project.run("--profile", "site.yaml")
    inspect, pull, run = map(shlex.split, (project.scratch / "calls").read_text().splitlines())
    assert (inspect, pull) == (["image", "inspect", "lab/tool:1"], ["pull", "lab/tool:1"])
    assert run[:3] == ["run", "--rm", "--init"]
    assert run[-6:-1] == ["--gpus", "all", "--entrypoint", "bash", "lab/tool:1"]
    assert f'type=bind,"source={project.root}","destination={project.root}",readonly' in run
    assert "TOKEN" in run and "hush" not in " ".join(run) and project.result("a/t") == "hush\n"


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


def test_mpi_ranks_on_other_hosts_see_a_module(project, modules, hosts):  # noqa: F811
    hosts.env["MODULEPATH"] = project.env["MODULEPATH"]
    hosts.pipeline("steps: {a: {modules: lab/1, mpi: {ranks: 2}, run: '${{ task.mpi }} lab-tool > seen'}}")
    hosts.run(*hosts.profile("a slots=1\nb slots=1\n"))
    assert hosts.result("a/seen") == f"{modules}/python {modules}/lib yes\n" * 2


def test_each_kind_of_software_runs_on_a_cluster(project, cluster, conda, image, modules):  # noqa: F811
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
