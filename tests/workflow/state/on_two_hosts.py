"""Scenes for two hosts that mount one NFS export at the same path. `nfs.sh run` runs this; see test_nfs.py."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

WF = str(Path(sys.executable).with_name("wf"))
A, B, EXPORT = (os.environ[f"WF_NFS_{name}"] for name in ("A", "B", "EXPORT"))
PIPELINE = """
steps:
  first:
    in: {text: input.txt}
    out: {t: t}
    run: cat ${{ in.text }} "$(dirname ${{ in.text }})/undeclared.txt" > t
  second:
    out: {t: t}
    run: |
      touch /dev/shm/reached
      until [ -e /dev/shm/go ]; do sleep 0.2; done
      cat ${{ first.t }} > t
"""
REACHED, GO = Path("/dev/shm/reached"), Path("/dev/shm/go")


class Host:
    """Has its own name, process numbers and caches. Its project is always at A/SCENE."""

    def __init__(self, name, mount, scene):
        self.folder = Path(mount, scene)
        enter = f'hostname {name}; mount --bind {mount} {A}; cd {A}/{scene}; "$@"; exit'
        self._words = [
            "unshare",
            "--mount",
            "--uts",
            "--pid",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            enter,
            "-",
            WF,
        ]

    def start(self, *words):
        return subprocess.Popen(
            [*self._words, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def wf(self, *words, status=0):
        process = self.start(*words)
        out, err = process.communicate()
        assert process.returncode == status, (words, process.returncode, err)
        return out, err

    def run(self):
        out, err = self.wf("run", "pipeline.yaml", "--json")
        assert "warning" not in err and "edited" not in err, err
        return {name for name, step in json.loads(out)["steps"].items() if step["submitted"]}

    def status(self):
        return json.loads(self.wf("status", "--json")[0])

    def start_and_hold(self):
        GO.unlink()
        REACHED.unlink(missing_ok=True)
        process = self.start("run", "pipeline.yaml")
        while not REACHED.exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.1)
        return process

    def replace(self, name, text):
        (self.folder / "new").write_text(text)
        (self.folder / "new").replace(self.folder / name)


def hosts(scene):
    a, b = Host("login1", A, scene), Host("login2", B, scene)
    a.folder.mkdir()
    GO.touch()
    for name, text in {"pipeline.yaml": PIPELINE, "input.txt": "1", "undeclared.txt": "u"}.items():
        a.replace(name, text)
    return a, b, Path(EXPORT, scene, "results/second/t")


def running():
    a, b, result = hosts("running")
    assert (a.run(), b.run()) == ({"first", "second"}, set())
    a.replace("input.txt", "22")
    assert (a.run(), b.run(), result.read_text()) == ({"first", "second"}, set(), "22u")
    a.replace("input.txt", "33")
    assert (b.run(), result.read_text()) == ({"first", "second"}, "33u")
    (a.folder / "input.txt").write_text("44")
    assert (b.run(), result.read_text()) == ({"first", "second"}, "44u")
    a.replace("undeclared.txt", "v")
    assert (b.run(), a.run(), result.read_text()) == ({"first", "second"}, set(), "44v")


def watching_and_cancelling():
    a, b, result = hosts("watching")
    held = a.start_and_hold()
    status = b.status()
    assert (status["state"], status["host"], status["controller"]) == ("running", "login1", "alive")
    assert "another wf is using results" in b.wf("run", "pipeline.yaml", status=4)[1]
    assert "cancelled the run" in b.wf("cancel")[1]
    assert (held.wait(), b.status()["state"]) == (130, "interrupted")
    GO.touch()
    assert (b.run(), result.read_text()) == ({"second"}, "1u")


def taking_over_after_a_kill():
    a, b, result = hosts("killed")
    held = a.start_and_hold()
    # The journal is written through to the server twice a second.
    while b.status()["steps"]["second"]["running"] != 1:
        pass
    held.kill()
    held.wait()
    GO.touch()
    assert (b.run(), a.run(), result.read_text()) == ({"second"}, set(), "1u")


def taking_over_from_a_frozen_host():
    a, b, result = hosts("frozen")
    held = a.start_and_hold()
    [shell] = Path(f"/proc/{held.pid}/task/{held.pid}/children").read_text().split()
    [controller] = Path(f"/proc/{shell}/task/{shell}/children").read_text().split()
    subprocess.run(["kill", "-STOP", controller], check=True)
    b.replace("input.txt", "2")
    GO.touch()
    assert b.run() == {"first", "second"}
    subprocess.run(["kill", "-CONT", controller], check=True)
    assert "lost its lock" in held.communicate()[1]
    assert (b.run(), result.read_text(), b.status()["state"]) == (set(), "2u", "succeeded")


if __name__ == "__main__":
    for scene in sys.argv[1:]:
        globals()[scene]()
        print(f"{scene}: ok", flush=True)
