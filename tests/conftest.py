import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from harness import Project

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# No default profile of the developer's.
os.environ["WF_PROFILE"] = ""
# Under nohup, wf would inherit that and pass over the hang-ups that tests send it.
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", tmp_path / "scratch")
    yield project
    project.close()


# A test that takes one of these needs a cluster, a container runtime, conda, a browser or MPI.
_FULL_FIXTURES = {
    "gridengine",
    "slurm",
    "cluster",
    "site",
    "image",
    "podman",
    "s3_server",
    "conda",
    "browser",
    "hosts",
    "where",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _FULL_FIXTURES.intersection(item.fixturenames) or item.path.parent.name == "pipelines":
            item.add_marker(pytest.mark.full)
