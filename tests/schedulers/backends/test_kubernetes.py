"""The back end's contract on the real Kubernetes, with a folder of the node as the shared volume."""

# ruff: noqa: F811
import pytest
from clusters.cloud import SAMTOOLS, kubernetes, s3_server  # noqa: F401

from schedulers.profile import Profile
from schedulers.testing.contract import BackendContract


class TestKubernetes(BackendContract):
    @pytest.fixture
    def profile(self, kubernetes, tmp_path):
        settings = {"image": kubernetes.image, "namespace": "default", "volumes": str(tmp_path)}
        return Profile("kubernetes", sections={"kubernetes": settings})

    @pytest.fixture
    def variables(self, kubernetes):
        return kubernetes.env


def test_a_pipeline_runs_on_a_volume(project, kubernetes, tmp_path):
    project.env |= kubernetes.env
    project.write("a.txt", "a\n"), project.write("a.txt.idx", "1\n")
    settings = f"image: {kubernetes.image}, namespace: default"
    project.write("site.yaml", f"scheduler: kubernetes\nkubernetes: {{{settings}}}")
    project.pipeline(f"""
        steps:
          a: {{container: "{SAMTOOLS}", in: {{a: a.txt}}, out: {{o: o}}, run: "cat ${{{{ in.a }}}}* > o"}}
    """)
    assert "no pod can see the results" in project.run("--profile", "site.yaml", status=1).err
    project.edit("site.yaml", "default", f"default, volumes: {tmp_path}")
    project.run("--profile", "site.yaml")
    assert project.result("a/o") == "a\n1\n"
    project.write("a.txt.idx", "22\n")
    assert "a.txt.idx, which it read, changed" in project.plan("--profile", "site.yaml")
