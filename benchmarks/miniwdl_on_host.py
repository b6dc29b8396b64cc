"""`miniwdl`, with each command run on this host and not in Docker, so that it does the work of `wf --software host`."""

import logging
import os
import subprocess
import threading
from collections.abc import Callable
from typing import Any

import psutil
from WDL import CLI
from WDL.runtime import task_container

_SLOTS = threading.Semaphore(os.cpu_count() or 1)


class Host(task_container.TaskContainer):
    @classmethod
    def global_init(cls, cfg: Any, logger: logging.Logger) -> None:
        pass

    @classmethod
    def detect_resource_limits(cls, cfg: Any, logger: logging.Logger) -> dict[str, int]:
        return {"cpu": os.cpu_count() or 1, "mem_bytes": psutil.virtual_memory().total}

    def __init__(self, cfg: Any, run_id: str, host_dir: str) -> None:
        super().__init__(cfg, run_id, host_dir)
        self.container_dir = host_dir

    def _run(self, logger: logging.Logger, terminating: Callable[[], bool], command: str) -> int:
        for source, link in self.input_path_map.items():
            if not os.path.lexists(link := link.rstrip("/")):
                os.makedirs(os.path.dirname(link), exist_ok=True)
                os.symlink(source.rstrip("/"), link)
        with open(script := f"{self.host_dir}/command", "w") as file:
            file.write(command)
        with _SLOTS, open(self.host_stdout_txt(), "w") as out, open(self.host_stderr_txt(), "w") as errors:
            variables = os.environ | self.runtime_values.get("env", {})
            return subprocess.call(
                ["bash", script], cwd=self.host_work_dir(), env=variables, stdout=out, stderr=errors
            )


if __name__ == "__main__":
    task_container._backends["host"] = Host
    os.environ["MINIWDL__SCHEDULER__CONTAINER_BACKEND"] = "host"
    CLI.main()
