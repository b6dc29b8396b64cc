"""The process that holds the DRMAA session: one JSON request a line in, one answer a line out.

Debian's library loads only if GLIBC_TUNABLES was set when the process began, and any library may
print, hang or crash. So none is loaded into the controller.
"""

import json
import os
import sys
from contextlib import suppress
from typing import Any


class DrmaaSession:
    """The requests that `backend.SessionProcess` may make, each a thin call into the library."""

    def __init__(self) -> None:
        import drmaa

        self._drmaa = drmaa
        self._session = drmaa.Session()
        self._is_open = False

    def load(self) -> None:
        """Do nothing. As the first request, it fails only if the library cannot be loaded."""

    def system(self) -> str:
        return str(self._session.drmsInfo)

    def connect(self) -> None:
        if not self._is_open:
            self._session.initialize()
            self._is_open = True

    def submit(
        self, name: str, words: list[str], native: str, size: int, only: dict[str, str] | None
    ) -> list[str]:
        """Submit a job or an array. If `only` is given, the library sees no other variables meanwhile."""
        self.connect()
        usual = dict(os.environ)
        if only is not None:
            os.environ.clear()
            os.environ.update(only | {name: usual[name] for name in usual.keys() & {"SLURM_CONF"}})
        try:
            return self._submit(name, words, native, size)
        finally:
            os.environ.update(usual)

    def _submit(self, name: str, words: list[str], native: str, size: int) -> list[str]:
        template = self._session.createJobTemplate()
        try:
            template.jobName = name
            template.remoteCommand, template.args = words[0], words[1:]
            template.nativeSpecification = native
            # The script opens its own log: no escaping makes every path safe in these attributes.
            template.workingDirectory = "/"
            template.outputPath = template.errorPath = ":/dev/null"
            if size == 1:
                return [self._session.runJob(template)]
            return list(self._session.runBulkJobs(template, 1, size, 1))
        finally:
            self._session.deleteJobTemplate(template)

    def states(self, ids: list[str]) -> dict[str, str]:
        self.connect()
        states = {}
        for job_id in ids:
            with suppress(self._drmaa.InvalidJobException):
                states[job_id] = self._session.jobStatus(job_id)
        return states

    def cancel(self, ids: list[str]) -> None:
        self.connect()
        # The last first, or queued jobs would start in the room that running ones leave.
        for job_id in reversed(ids):
            try:
                self._session.control(job_id, self._drmaa.JobControlAction.TERMINATE)
            except self._drmaa.errors.DrmaaException:
                # Libraries differ in what they raise for a job that has just ended.
                if self.states([job_id]).get(job_id, "done") not in ("done", "failed"):
                    raise

    def close(self) -> None:
        if self._is_open:
            self._session.exit()


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # Put back as the user had it, for a `native: -V` would hand it to every job.
    if tunables := sys.argv[1]:
        os.environ["GLIBC_TUNABLES"] = tunables
    else:
        del os.environ["GLIBC_TUNABLES"]
    session = None
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        answer: dict[str, Any]
        try:
            session = session or DrmaaSession()
            answer = {"value": getattr(session, method)(*arguments)}
        except Exception as error:
            answer = {"error": type(error).__name__, "message": str(error)}
        print(json.dumps(answer), file=answers, flush=True)
    if session:
        session.close()


if __name__ == "__main__":
    main()
