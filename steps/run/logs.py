"""Reading an attempt's log, and working out why it failed: from its exit status, or for lack of memory."""

import os
import re
import resource
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from steps.allocation import cgroup_folder
from steps.attempt import LOG

_TAIL_BYTES = 1 << 14
# As said by libc, the loader, bash, C++, Python, NumPy, Java, R, Perl, Rust, Go and common tools.
FAILED_ALLOCATION = re.compile(
    # More of the host's memory is no help to a GPU.
    r"^(?!.*\b(cuda|gpu|hip)\b).*(MemoryError|bad_alloc|out of memory|memory exhausted|failed to map segment"
    r"|(cannot|can't|could not|couldn't|unable to|failed to) (allocate|reserve enough space)"
    r"|(insufficient|not enough) memory|allocation (of \d+ bytes )?failed|[mc]alloc\S* fail)",
    re.IGNORECASE | re.MULTILINE,
)


def tail(path: str, size: int = 4096) -> str:
    """Return the last `size` bytes of a file as text, or "" if it cannot be read."""
    try:
        with open(path, "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - size))
            return log.read().decode(errors="replace")
    except OSError:
        return ""


def log_tail(folder: str, lines: int = 15) -> list[str]:
    return tail(f"{folder}/{LOG}", _TAIL_BYTES).splitlines()[-lines:]


def hide_secrets(path: str, secrets: Iterable[str]) -> None:
    """Blank secrets out of a file, in place and at the same length."""
    import mmap

    with open(path, "r+b") as file:
        if os.fstat(file.fileno()).st_size:
            with mmap.mmap(file.fileno(), 0) as text:
                for secret in map(os.fsencode, filter(None, secrets)):
                    at = 0
                    while (at := text.find(secret, at)) >= 0:
                        text[at : at + len(secret)] = b"*" * len(secret)
                        at += len(secret)


def explain_exit(code: int, folder: str) -> str:
    """Return the message for an exit code, with advice if the code or the log shows a common cause."""
    if code < 0:
        return f"it was killed by signal {-code} ({signal.strsignal(-code)})"
    text = f"exit status {code}"
    if code == 128 + signal.SIGPIPE:
        return (
            f"{text}: SIGPIPE. A command wrote to a pipe whose reader (such as head) had already ended, "
            "and under pipefail that fails the script. Use a reader that takes all its input, such as "
            "`sed -n 1p`, or write `{ command || test $? -eq 141; } | head`"
        )
    said = "\n".join(log_tail(folder))
    if "Argument list too long" in said:
        return f"{text}: the command line is too long. Pass the list as a file: ${{{{ ... | lines }}}}"
    if re.search(r"""[ '"][\w.][^\s]*: No such file|No such file or directory: '\w""", said):
        return f"{text}: a file was not found. A task starts in an empty folder, so name the files that it reads in `in`"
    if "No space left on device" in said:
        return f"{text}: the disk is full"
    return text


def allocations_are_limited() -> bool:
    """Return whether an rlimit caps memory, as Grid Engine's h_vmem does. Allocations then fail, and none is killed."""
    limits = (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)


def kernel_kills(root: Path = Path("/")) -> int:
    """Return how many processes of this control group the kernel has killed for memory.

    It kills the largest process and leaves the worker, which would see only an exit status of 137.
    """
    for controller, name in (("memory", "memory.oom_control"), ("", "memory.events")):
        if folder := cgroup_folder(controller, root):
            # A container may be told its group's whole path, and be shown only that group.
            folder = folder if folder.exists() else root / "sys/fs/cgroup" / controller
            with suppress(OSError):
                return sum(
                    map(int, re.findall(r"^oom_kill (\d+)", (folder / name).read_text(), re.MULTILINE))
                )
    return 0
