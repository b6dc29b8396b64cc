"""What a pod runs: `python -m steps.pod.worker BATCH_FOLDER [ADDRESS]`. With an address, all its files are in S3."""

import json
import os
import sys
from importlib.metadata import version

from steps.job import JobFiles
from steps.pod.base import PodWorker

# The variable that the job's Secret fills: JSON, with wf's `version`, the worker's own variables and the tasks'.
GIVEN = "WF_GIVEN"


def main() -> None:
    given = json.loads(os.environ.pop(GIVEN))
    if (ours := version("wf-engine")) != given["version"]:
        sys.exit(f"the image has wf {ours}, and the controller {given['version']}: build the image again")
    os.environ.update(given["worker"])
    os.environ.update(HOME="/tmp", TMPDIR="/tmp", WF_STEPS=os.path.dirname(os.path.dirname(__file__)))
    try:
        if sys.argv[2:]:
            from steps.pod.shipped import ShippedWorker

            ShippedWorker(sys.argv[1], sys.argv[2], given["tasks"]).run()
        else:
            PodWorker(files := JobFiles(sys.argv[1], 1), files.read_order(), given["tasks"]).run()
    except OSError as error:
        sys.exit(f"{error.filename or 'error'}: {error.strerror or error}")


if __name__ == "__main__":
    main()
