import pytest
from clusters.cloud import bucket, kubernetes, namespace, s3_server  # noqa: F401


@pytest.fixture
def run(project, bucket):  # noqa: F811
    """Runs the project's pipeline into the bucket."""
    return lambda *words, status=0: project.run("-o", f"{bucket.url}/results", *words, status=status)
