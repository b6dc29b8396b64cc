"""`container`, with the real Apptainer."""

# ruff: noqa: F811
import os
import shlex
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from clusters.fixtures import wrap_programs

from harness import WF
from software import FIFTY, image, modules, python_step, sandbox  # noqa: F401
from workflow.software.containers import full_name


def test_a_python_step_runs_in_a_container_without_wf(project, sandbox):
    """The image's Python is the host's, which spares copying it."""
    python, system = os.path.realpath(sys.executable), sys.base_prefix
    for folder in ("lib", "lib64"):
        shutil.rmtree(sandbox / folder, ignore_errors=True)
        (sandbox / folder).symlink_to(f"usr/{folder}")
    project.write(sandbox / "opt/python3", f'#!/bin/sh\nexec {python} -S "$@"\n').chmod(0o755)
    binds = " ".join(f"--bind {path}:{path}:ro" for path in {"/usr", system})
    project.write("site.yaml", f"container: {{options: '{binds} --env PREPEND_PATH=/opt'}}")
    assert python_step(project, "container: box/", "--profile", "site.yaml") == system


def test_a_container_gets_its_share_and_its_modules_variables_but_not_the_shells(project, image, modules):
    file = project.write(modules / "files/site/1", "#%Module\nsetenv APPTAINERENV_SITE yes\n")
    project.env |= {"LOADEDMODULES": "site/1", "_LMFILES_": str(file), "APPTAINERENV_SITE": "yes"}
    project.env |= {"APPTAINERENV_A": "1", "SINGULARITYENV_B": "1", "ftp_proxy": "mine"}
    project.env |= {"APPTAINER_BINDPATH": f"{modules}:/mine", "CUDA_VISIBLE_DEVICES": "2"}
    project.pipeline(f"""
        steps:
          a:
            container: {image}
            modules: site/1
            run: |
              [[ ! -e /mine ]]
              echo $SITE $CUDA_VISIBLE_DEVICES ${{A-}} ${{B-}} ${{ftp_proxy-}} ${{ZE_AFFINITY_MASK+set}} > seen
    """)
    project.run()
    assert project.result("a/seen") == "yes 2\n"


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("lab/tool:1.2", "docker.io/lab/tool:1.2"),
        ("tool:1.2", "docker.io/tool:1.2"),
        ("localhost/tool:1", "localhost/tool:1"),
        ("hub.example/lab/tool", "hub.example/lab/tool"),
        ("hub:5000/tool", "hub:5000/tool"),
    ],
)
def test_an_image_is_named_with_its_registry(address, name):
    assert full_name(f"docker://{address}") == name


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
def test_the_command_line_for_an_image_in_a_registry(project, runtime):
    """A stand-in, which notes its arguments and runs the script on the host."""
    script = """
        set -- "${@//[[:cntrl:]]/ }"; echo "${@@Q}" >> "$SCRATCH/calls"
        case $1 in image) exit 1;; run) cd "$(dirname "${@: -1}")/work"; bash "${@: -1}";; esac
    """
    project.env["PATH"] = wrap_programs(project.scratch / "bin", {"docker": script, "podman": script})
    project.env["TOKEN"] = "hush"
    project.write("site.yaml", f"container: {{runtime: {runtime}, options: --gpus all}}")
    project.write("reads", "")
    project.pipeline(
        "steps: {a: {container: 'lab/tool:1', in: {r: reads}, secrets: TOKEN, run: 'echo $TOKEN > t'}}"
    )
    project.run("--profile", "site.yaml")
    inspect, pull, run, _ = map(shlex.split, (project.scratch / "calls").read_text().splitlines())
    name = "docker.io/lab/tool:1"
    assert (inspect, pull) == (["image", "inspect", name], ["pull", name])
    assert run[:3] == ["run", "--rm", "--init"]
    assert run[-9:-4] == ["--gpus", "all", "--entrypoint", "bash", name]
    assert f'type=bind,"source={project.root}","destination={project.root}",readonly' in run
    assert "TOKEN" in run and "hush" not in " ".join(run) and project.result("a/t") == "hush\n"


def test_debug_opens_a_shell_inside_the_image_in_which_results_cannot_be_changed(project, image):
    project.pipeline(f"""
        steps:
          a: {{out: {{t: t}}, run: echo kept > t}}
          b: {{container: {image}, run: "cat ${{{{ a.t }}}}; echo spoilt > ${{{{ a.t }}}}"}}
    """)
    project.run(status=1)
    words, typed = [WF, "debug", "b"], "bash ../task.sh; echo $APPTAINER_NAME"
    done = subprocess.run(
        words, cwd=project.root, env=project.env, input=typed, capture_output=True, text=True
    )
    assert done.stdout.split() == ["kept", os.path.basename(image)] and project.result("a/t") == "kept\n"
