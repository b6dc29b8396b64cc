"""Finding, measuring and ending all the processes of a task."""

import os
import pwd
import signal
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache

import psutil

# Every process of a task inherits this variable, even one that leaves the task's session.
MARKER = "WF_ATTEMPT"
KILL_AFTER_SECONDS = 10.0
# A pattern for the variables that describe one host or session, and so must not travel to another.
OF_ONE_HOST = (
    r"HOST|HOSTNAME|TMP|TMPDIR|TEMP|PWD|OLDPWD|SHLVL|_|DISPLAY|XDG_RUNTIME_DIR|XDG_SESSION_\w+|SSH_\w+"
    r"|DBUS_SESSION_BUS_ADDRESS|KRB5CCNAME|(CUDA|ROCR|HIP|NVIDIA)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)

# A bash function that prints how many processes of its container the kernel has killed for memory.
OOM_KILLS = """\
kills() {
  for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [[ ! -r $file ]] || while read -r name count; do [[ $name != oom_kill ]] || echo "$count"; done <"$file"
  done
}"""
_GONE = (psutil.Error, OSError)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


@cache
def own_user() -> str:
    return user_name(os.getuid())


def family(sessions: Collection[int], is_marked: Callable[[str], bool]) -> list[psutil.Process]:
    """Return the live processes that are in these sessions or have a matching MARKER, and their descendants."""
    found: dict[int, psutil.Process] = {}
    children: dict[int, list[psutil.Process]] = {}
    members: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with suppress(*_GONE):
            process = psutil.Process(pid)
            if pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                continue
            children.setdefault(process.ppid(), []).append(process)
            members.setdefault(session := os.getsid(pid), []).append(process)
            if session in sessions or is_marked(process.environ().get(MARKER) or _log_folder(pid, session)):
                found[pid] = process
    for leader in found.keys() & members.keys():
        found |= {process.pid: process for process in members[leader]}
    parents = list(found)
    while parents:
        for child in children.pop(parents.pop(), ()):
            found[child.pid] = child
            parents.append(child.pid)
    return list(found.values())


def _log_folder(pid: int, session: int) -> str:
    """Return the folder that a session's leader prints to. A forked task is known by that: it shows no MARKER."""
    with suppress(OSError):
        return os.path.dirname(os.readlink(f"/proc/{pid}/fd/1")) if pid == session else ""
    return ""


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(*_GONE):
            process.send_signal(number)


def ask_to_end(group: int, find: Callable[[], list[psutil.Process]]) -> None:
    """Send one SIGTERM to a process group, and then to the others that `find` finds, but not to what traps start.

    The group comes first because `find` is slow on a busy host, and a batch system's SIGKILL may be on its way.
    """
    before = set(psutil.pids())
    with suppress(*_GONE):
        os.killpg(group, signal.SIGTERM)
    for process in find():
        with suppress(*_GONE):
            if process.pid in before and os.getpgid(process.pid) != group:
                process.send_signal(signal.SIGTERM)


def wait_for_end(find: Callable[[], list[psutil.Process]], seconds: float) -> list[psutil.Process]:
    """Poll until `find` finds no process, for at most `seconds`. Return those that are still alive."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while (alive := find()) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 2, 0.5)
    return alive


def terminate(find: Callable[[], list[psutil.Process]], patience: float = KILL_AFTER_SECONDS) -> None:
    """Send SIGTERM to what `find` finds, so that traps run, and SIGKILL after `patience` seconds."""
    send(find(), signal.SIGTERM)
    alive = wait_for_end(find, patience)
    # More than once, because a process may fork between the listing and the signal.
    for _ in range(10):
        if not alive:
            return
        send(alive, signal.SIGKILL)
        alive = wait_for_end(find, 0.2)


def memory_mb(sessions: Collection[int]) -> dict[int, list[float]]:
    """Return, for each session, the memory that its processes use and the address space that they reserve."""
    totals = {session: [0.0, 0.0] for session in sessions}
    for pid in psutil.pids():
        with suppress(*_GONE):
            # A task in another container of a pod leads only a process group.
            if total := totals.get(os.getsid(pid)) or totals.get(os.getpgid(pid)):
                found = psutil.Process(pid).memory_info()
                total[0] += found.rss / 2**20
                total[1] += found.vms / 2**20
    return totals


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """Return the CPU time of these processes, with that of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(*_GONE):
            total += sum(process.cpu_times()[:4])
    return total


def open_files(processes: Iterable[psutil.Process]) -> dict[str, bool]:
    """Return the files that these processes have open, each with whether one may write to it."""
    found: dict[str, bool] = {}
    for process in processes:
        with suppress(*_GONE):
            for file in process.open_files():
                found[file.path] = found.get(file.path) or getattr(file, "mode", "w") != "r"
    return found


def names(processes: Iterable[psutil.Process]) -> str:
    found = []
    for process in processes:
        with suppress(*_GONE):
            found.append(f"{process.name()} (pid {process.pid})")
    return ", ".join(found[:5])
