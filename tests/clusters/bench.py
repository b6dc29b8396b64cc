"""Driving tasks on a test cluster: from Python with a Bench, and through `wf` with a Site."""

import yaml

from schedulers.profile import Profile
from schedulers.testing import bench
from schedulers.testing.bench import PAUSE, Signals


class Bench(bench.Bench):
    def __init__(self, root):
        super().__init__(root)
        self.environment.pop("GLIBC_TUNABLES", None)

    def lane(self, cluster, secrets=None, drmaa=None, **settings):
        profile = Profile(cluster.scheduler, sections={"drmaa": drmaa or {}}, **settings)
        return self.cluster_lane(profile, cluster.env, secrets)

    def started(self, cluster, **settings):
        lane = self.lane(cluster, **settings)
        lane.start()
        return lane


class Site(Signals):
    """A project whose `wf` has a profile for a cluster."""

    def __init__(self, project, cluster):
        super().__init__(project.scratch)
        self.project, self.cluster = project, cluster
        project.env |= cluster.env
        project.env.pop("GLIBC_TUNABLES", None)
        self.profile()

    def profile(self, **keys):
        self.project.write("site.yaml", yaml.dump({"scheduler": self.cluster.scheduler, **keys}))

    def pipeline(self, keys, script="", **step_keys):
        """One step with a task for each key, which is $n. Each notes that it ran, and writes its key."""
        run = f'{PAUSE}\nn=${{{{ n }}}}\necho $n >> "$SCRATCH/ran"\n{script}\necho $n > n.txt\n'
        step = {"each": ["n"], "out": {"n": "n.txt"}, "run": run, **step_keys}
        tables = {"keys": {"values": {"n": [*map(str, keys)]}}}
        self.project.pipeline(yaml.dump({"tables": tables, "steps": {self.step: step}}))

    def start(self, *words):
        return self.project.start("run", "pipeline.yaml", "--json", "--profile", "site.yaml", *words)

    def run(self, *words, status=0):
        return self.project.finish(self.start(*words), status)

    def jobs(self):
        return self.cluster.jobs(self.step)

    @property
    def ran(self):
        return sorted(self.lines("ran"))

    @property
    def done(self):
        """The keys whose results are published, with the right bytes."""
        paths = (self.project.root / "results" / self.step).glob("*/n.txt")
        return sorted(path.parent.name for path in paths if path.read_text() == f"{path.parent.name}\n")

    def close(self):
        self.project.close()
        for name in set(self.jobs()):
            self.cluster.delete(name, check=False)
