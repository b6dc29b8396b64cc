import pytest
from hypothesis import HealthCheck, settings

from harness import Project

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", tmp_path / "scratch")
    yield project
    project.close()
