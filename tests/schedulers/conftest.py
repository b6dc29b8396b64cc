from contextlib import closing

import pytest
from clusters.bench import Bench, Site
from clusters.fixtures import cluster, gridengine, pbs, slurm, slurm_drmaa  # noqa: F401


@pytest.fixture
def bench(tmp_path):
    with closing(Bench(tmp_path / "bench")) as bench:
        yield bench


@pytest.fixture
def site(project, cluster):  # noqa: F811
    with closing(Site(project, cluster)) as site:
        yield site
