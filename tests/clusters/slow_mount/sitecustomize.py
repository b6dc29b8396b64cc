"""Stands in for a bad NFS mount in every Python that has this folder on its path.

Locks fail, a node's clock is 10 minutes ahead, and what another host wrote shows late, by the
seconds in $SCRATCH/delay.
"""

import builtins
import errno
import fcntl
import functools
import io
import os
import re
import time

_ON_NODE = os.uname().nodename.startswith("node")
# What the other side writes: environments and results, or markers, records and outputs.
_FOREIGN = re.compile(r"\.env$|/results/[^.]" if _ON_NODE else r"/inbox/|/record\.json$|/work/")
_open, _stat, _listdir, _time = open, os.stat, os.listdir, time.time
_first_look = functools.cache(lambda: _time())


def _is_hidden(path):
    path = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if "/project/results/" not in path or not _FOREIGN.search(path):
        return False
    scratch = path.partition("/project/results/")[0] + "/scratch"
    try:
        with _open(f"{scratch}/delay") as delay:
            # However long a job took to start, it finds something late.
            written = max(_stat(path).st_ctime, _first_look() if _ON_NODE else 0)
            is_new = _time() - written < float(delay.read())
    except OSError:
        return False
    if is_new:
        with _open(f"{scratch}/hidden", "a") as notes:
            print("node" if _ON_NODE else "controller", file=notes)
    return is_new


def _late(function):
    def call(path, *words, **options):
        if _is_hidden(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return function(path, *words, **options)

    return call


def _no_locks(*_):
    raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))


builtins.open = io.open = _late(open)
os.stat, os.lstat, os.open = _late(os.stat), _late(os.lstat), _late(os.open)
os.listdir = lambda path=".": [name for name in _listdir(path) if not _is_hidden(f"{path}/{name}")]
fcntl.flock = fcntl.lockf = _no_locks
if _ON_NODE:
    time.time = lambda: _time() + 600
    time.time_ns = lambda: int(time.time() * 1e9)
