"""The real Kubernetes and S3 of this folder's scripts, as fixtures."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
import yaml
from clusters.fixtures import SCRIPTS, locked

from harness import REPOSITORY, eventually, lacking
from steps.files import digest_of
from steps.s3.client import S3

SAMTOOLS, BUSYBOX = "localhost/wf-samtools:1", "localhost/wf-busybox:1"
_PACKAGES = "msgspec blake3 psutil obstore typing_extensions miniwdl lark regex dnaio xopen isal zlib-ng backports.zstd"
_PACKAGES += " pysam python-json-logger"
_PROGRAMS = "bash sh deb:coreutils grep sed awk gzip find xargs bwa samtools bcftools fastp"


def control(script, *words, check=True):
    done = subprocess.run([SCRIPTS / script, *map(str, words)], capture_output=True, text=True, cwd="/")
    assert not (check and done.returncode), f"{script} {words} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def _bring_up(script):
    with locked(f"wf-{script}-up"):
        if control(script, "status", check=False).strip() != "up":
            if os.geteuid() or not shutil.which("micromamba"):
                lacking(f"a test server: run tests/clusters/{script} up, as root")
            control(script, "up")
    return dict(re.findall(r"(\w+)=(\S+)", control(script, "env")))


class Bucket:
    """A prefix of the test's own."""

    def __init__(self):
        self.url, self.s3 = f"s3://wf-test/{os.urandom(5).hex()}", S3()

    def write(self, name, text):
        self.s3.write(f"{self.url}/{name}", text if isinstance(text, bytes) else text.encode())
        return f"{self.url}/{name}"

    def read(self, name):
        return self.s3.read(name if "://" in name else f"{self.url}/{name}")[0].decode()

    def names(self, folder=""):
        return [url.removeprefix(f"{self.url}/") for url in self.s3.listing(f"{self.url}/{folder}")]

    def delete(self, *names):
        self.s3.delete(f"{self.url}/{name}" for name in names)

    def one(self, pattern):
        [name] = [name for name in self.names() if re.fullmatch(pattern, name)]
        return name

    def result(self, task, file):
        return self.read(self.one(f"results/{task}~[^/]+/{file}"))


@pytest.fixture(scope="session")
def s3_server():
    return _bring_up("s3.sh")


@pytest.fixture
def bucket(s3_server, project, monkeypatch):
    """It also gives the project and this process the keys."""
    for name in (
        "AWS_PROFILE",
        "AWS_SESSION_TOKEN",
        "AWS_ENDPOINT_URL_S3",
        *filter(re.compile("(?i).*_proxy").match, os.environ),
    ):
        monkeypatch.delenv(name, raising=False)
        project.env.pop(name, None)
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    project.env |= s3_server | {"TMPDIR": str(project.scratch)}
    yield (made := Bucket())
    made.delete(*made.names())


class Kubernetes:
    def __init__(self):
        variables = _bring_up("kubernetes.sh")
        self.env = {"KUBECONFIG": variables["KUBECONFIG"]}
        self._kubectl = f"{variables['PATH'].partition(':')[0]}/kubectl"
        self.image = self._worker_image(Path(variables["KUBECONFIG"]).parent)

    def kubectl(self, *words, given=None):
        command = [self._kubectl, "--kubeconfig", self.env["KUBECONFIG"], *words]
        done = subprocess.run(
            command, input=given, capture_output=True, text=True, env={"HOME": tempfile.gettempdir()}
        )
        assert not done.returncode, done.stderr
        return done.stdout

    def _worker_image(self, state):
        """Build an image with Debian's Python, this checkout's worker and a few tools, unless the node has it."""
        if sys.version_info[:2] != (3, 11):
            lacking("Python 3.11, whose packages Debian's can use")
        code = sorted((REPOSITORY / "steps").rglob("*.py"))
        name = f"localhost/wf:{digest_of(b''.join(map(Path.read_bytes, [*code, Path(__file__)])))[:12]}"
        with locked("wf-worker-image"), tempfile.TemporaryDirectory() as site:
            if not (made := state / "bin" / name.partition(":")[2]).exists():
                os.chmod(site, 0o755)
                shutil.copytree(REPOSITORY / "steps", f"{site}/steps")
                for package in map(distribution, [*_PACKAGES.split(), "wf-engine"]):
                    for file in (
                        file for file in package.files if file.parts[0] != ".." and file.suffix != ".pth"
                    ):
                        Path(site, file).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy2(file.locate(), Path(site, file))
                python = ["/usr/bin/python3", "/usr/lib/python3.11", "/etc/ssl/certs/ca-certificates.crt"]
                control(
                    "kubernetes.sh",
                    "image",
                    name,
                    *_PROGRAMS.split(),
                    *python,
                    f"{site}=/usr/lib/python3/dist-packages",
                )
                made.touch()
        return name


class Namespace:
    """A new one that enforces Pod Security `restricted`. `env` is for a user who has only the manual's Role in it."""

    def __init__(self, cluster, folder):
        self.cluster, self.name = cluster, f"t{os.urandom(4).hex()}"
        page = (REPOSITORY / "docs/reference/kubernetes.md").read_text()
        binding = {
            "roleRef": {"kind": "Role", "name": "wf"},
            "subjects": [{"kind": "ServiceAccount", "name": "wf"}],
        }
        self.create(
            {
                "kind": "Namespace",
                "metadata": {
                    "name": self.name,
                    "labels": {"pod-security.kubernetes.io/enforce": "restricted"},
                },
            },
            {"kind": "ServiceAccount"},
            role := yaml.safe_load(re.search(r"```yaml\n(apiVersion.*?)```", page, re.S)[1]),
            {"apiVersion": role["apiVersion"], "kind": "RoleBinding", **binding},
        )
        config = yaml.safe_load(Path(cluster.env["KUBECONFIG"]).read_text())
        config["users"] = [{"name": "wf", "user": {"token": self.kubectl("create", "token", "wf")}}]
        config["contexts"] = [
            {"name": "wf", "context": {"cluster": "wf-test", "user": "wf", "namespace": self.name}}
        ]
        (path := folder / "kubeconfig").write_text(yaml.dump(config | {"current-context": "wf"}))
        self.env = {"KUBECONFIG": str(path)}

    def kubectl(self, *words, given=None):
        return self.cluster.kubectl("--namespace", self.name, *words, given=given)

    def create(self, *objects):
        whole = ({"apiVersion": "v1", "metadata": {"name": "wf"}, **one} for one in objects)
        self.kubectl("create", "-f", "-", given=yaml.dump_all(whole))

    def get(self, kinds):
        return json.loads(self.kubectl("get", kinds, "-o", "json"))["items"]

    def running_pod(self, step):
        def find():
            pods = (
                pod
                for pod in self.get("pods")
                if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
            )
            return next(
                (name for pod in pods if (name := pod["metadata"]["name"]).startswith(f"wf-{step}-")), None
            )

        return eventually(find, pause=0.3)

    def evict(self, pod):
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
        self.kubectl(
            "create",
            "--raw",
            f"/api/v1/namespaces/{self.name}/pods/{pod}/eviction",
            "-f",
            "-",
            given=eviction,
        )

    def assert_empty(self):
        eventually(lambda: not self.get("jobs,pods,secrets"), 40, pause=0.5)


@pytest.fixture(scope="session")
def kubernetes(s3_server):
    return Kubernetes()


@pytest.fixture
def namespace(kubernetes, project):
    """It also gives the project its user, and the profile cloud.yaml."""
    made = Namespace(kubernetes, project.scratch)
    project.env |= made.env
    project.write("cloud.yaml", f"scheduler: kubernetes\nkubernetes:\n  image: {kubernetes.image}\n")
    yield made
    project.close()
    made.kubectl("delete", "namespace", made.name, "--wait=false")
