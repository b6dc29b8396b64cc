"""Running a task in another container of the worker's pod, whose image has only bash.

The two share their processes and /tmp. The worker writes each script's folder and variables to one pipe, and
`SERVE` answers on another. Either side takes the closing of its pipe for the other's end.
"""

import os
import shutil
import time
from collections.abc import Callable, Mapping

import steps
from steps.attempt import LOG, OUT_OF_MEMORY, SCRIPT
from steps.observing import library
from steps.observing.watch import OBSERVER_INSIDE
from steps.processes import MARKER, OOM_KILLS, family

_REQUESTS, _REPLIES = f"{OBSERVER_INSIDE}/requests", f"{OBSERVER_INSIDE}/replies"
# TERM is for the worker to act on. A job of bash's gets a process group, and does not inherit a trap.
SERVE = f"""\
{OOM_KILLS}
trap 'told=1' TERM
exec {{never}}<> <(:)
until [[ -p {_REQUESTS} ]]; do [[ ! $told ]] || exit 143; read -rt 0.05 -u "$never"; done
exec {{requests}}<{_REQUESTS} {{replies}}>{_REPLIES}
set -m
while IFS= read -rd '' -u "$requests" folder; do
  variables=()
  while IFS= read -rd '' -u "$requests" one && [[ $one ]]; do variables+=("$one"); done
  before=$(kills)
  (export "${{variables[@]}}"; exec "$BASH" "$folder/{SCRIPT}" {{never}}<&- {{requests}}<&- {{replies}}>&-) \\
    </dev/null &>>"$folder/{LOG}" &
  task=$!
  echo "$task" >&"$replies"
  while kill -0 "$task"; do wait "$task"; done 2>/dev/null
  wait "$task"; status=$?
  [[ $(kills) == "$before" ]] || : >"$folder/{OUT_OF_MEMORY}"
  read -ra stat </proc/$$/stat
  echo "$status $((stat[15] + stat[16]))" >&"$replies"
done
"""


class Sidecar:
    """The worker's end. Making one waits for the other container. `on_death` is called if that ends."""

    def __init__(self, on_death: Callable[[], None]) -> None:
        self._on_death, self._ticks = on_death, 0
        if library.LIBRARY:
            for entry in os.scandir(os.path.dirname(library.LIBRARY)):
                if entry.is_file():
                    shutil.copy(entry.path, OBSERVER_INSIDE)
        os.mkfifo(_REPLIES)
        os.mkfifo(_REQUESTS)
        self._requests = open(_REQUESTS, "wb", buffering=0)  # noqa: SIM115
        self._replies = open(_REPLIES, "rb")  # noqa: SIM115

    def launch(self, folder: str, variables: Mapping[str, str]) -> "_Child":
        given = {"HOME": variables["TMPDIR"], "WF_STEPS": f"{OBSERVER_INSIDE}/steps", **variables}
        with open(f"{folder}/{SCRIPT}", "rb") as script:
            if b"WF_STEPS" in script.read() and not os.path.exists(given["WF_STEPS"]):
                shutil.copytree(os.path.dirname(steps.__file__), given["WF_STEPS"])
        words = [folder, *(f"{name}={value}" for name, value in given.items()), "", ""]
        self._requests.write(os.fsencode("\0".join(words)))
        return _Child(self._reply()[0], variables[MARKER], self._wait)

    def _wait(self) -> tuple[int, float, int]:
        before, (status, self._ticks) = self._ticks, self._reply()
        return status, (self._ticks - before) / os.sysconf("SC_CLK_TCK"), 0

    def _reply(self) -> list[int]:
        if not (line := self._replies.readline()):
            self._on_death()
            # The kubelet may not have noted why yet, and the controller looks as soon as this one has ended.
            time.sleep(1)
            raise OSError(0, "its container has ended")
        return [*map(int, line.split())]


class _Child:
    def __init__(self, pid: int, folder: str, wait: Callable[[], tuple[int, float, int]]) -> None:
        self.pid, self._folder, self._wait = pid, folder, wait

    def wait(self) -> tuple[int, float, int]:
        return self._wait()

    def may_have_left_others(self) -> bool:
        return bool(family((), self._folder.__eq__))
