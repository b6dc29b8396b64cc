"""Signs that a command in a cluster job failed because of the job's memory limit."""

import re
import resource
from contextlib import suppress
from pathlib import Path

# As said by libc, the loader, bash, C++, Python, NumPy, Java, R, Perl, Rust, Go and common tools.
FAILED_ALLOCATION = re.compile(
    r"MemoryError|bad_alloc|out of memory|memory exhausted|failed to map segment"
    r"|(cannot|can't|could not|couldn't|unable to|failed to) (allocate|reserve enough space)"
    r"|(insufficient|not enough) memory|allocation (of \d+ bytes )?failed|[mc]alloc\S* fail",
    re.IGNORECASE,
)


def allocations_are_limited() -> bool:
    """Grid Engine's h_vmem kills no single process: its allocations fail, and it exits by itself."""
    limits = (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)


def kernel_kills(root: Path = Path("/")) -> int:
    """How many processes of this control group the kernel has killed for memory.

    It kills the largest process and leaves the worker, which would see only an exit status of 137.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            counters = {"": f"{group}/memory.events", "memory": f"memory{group}/memory.oom_control"}
            if controllers in counters:
                with suppress(OSError):
                    text = Path(f"{root}/sys/fs/cgroup/{counters[controllers]}").read_text()
                    return sum(map(int, re.findall(r"^oom_kill (\d+)", text, re.MULTILINE)))
    return 0
