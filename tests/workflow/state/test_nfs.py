"""Two hosts on a real NFS export, with its default caching. Each test boots a kernel that has a server and a client."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from clusters.fixtures import SCRIPTS, locked

from harness import lacking

pytestmark = pytest.mark.full
SCENES = ("running", "watching_and_cancelling", "taking_over_after_a_kill", "taking_over_from_a_frozen_host")


@pytest.mark.parametrize("version", ["4.2", pytest.param("3", marks=pytest.mark.slow)])
def test_a_second_host_reuses_watches_cancels_and_takes_over(version):
    if os.geteuid() or not shutil.which("linux.uml"):
        lacking("NFS: run tests/clusters/nfs.sh up, as root")
    with locked("wf-nfs"):
        subprocess.run([SCRIPTS / "nfs.sh", "up"], check=True)
        words = [
            SCRIPTS / "nfs.sh",
            "run",
            "timeout",
            "600",
            sys.executable,
            Path(__file__).with_name("on_two_hosts.py"),
        ]
        env = os.environ | {"WF_NFS_OPTIONS": f"vers={version}"}
        done = subprocess.run([*words, *SCENES], env=env, capture_output=True, text=True)
    assert done.stdout + done.stderr == "".join(f"{scene}: ok\n" for scene in SCENES)
