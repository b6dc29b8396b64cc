"""A pod's worker when the results are on a volume."""

import os
import signal
import sys

from steps.job import JobFiles, Order
from steps.pod.sidecar import Sidecar
from steps.run.execute import Runner
from steps.worker import JobWorker


class PodWorker(JobWorker):
    """A worker whose tasks get the image's variables, less the keys to S3, and what the controller has sent."""

    def __init__(self, files: JobFiles, order: Order, variables: dict[str, str]) -> None:
        super().__init__(files, order)
        self._variables = variables

    def run(self) -> None:
        os.umask(self._order.umask)
        # Before any task is claimed, since that container may never start.
        sidecar = Sidecar(self.interrupt) if self._order.attempts[0].image else None
        signal.signal(signal.SIGTERM, self.interrupt)
        if self._files.begin(self._order.attempts[0].resources.memory_mb):
            own = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
            runner = Runner(own | {"WF_PYTHON": sys.executable} | self._variables, in_job=True)
            runner.launcher.in_image = sidecar.launch if sidecar else None
            self._run_all(runner)
        # Kubernetes notes an eviction in the Job only for a pod that fails.
        sys.exit(128 + signal.SIGTERM if self._interrupted else 0)
