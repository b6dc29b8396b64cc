"""What the user can do about an error of the file system."""

import errno
import os
import pwd
from contextlib import suppress

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_CLEAN = "`wf clean` frees failed attempts and outdated results"
_REMEDIES = {
    errno.ENOSPC: f"free some space: the disk is full, or has too many files; {_CLEAN}",
    errno.EDQUOT: f"your quota of space or of files is used up: delete some, or ask for more; {_CLEAN}",
    errno.EROFS: "the file system is mounted read-only here: work on a host that may write to it",
    errno.EFBIG: "the file is larger than the disk or `ulimit -f` allows",
    errno.ENAMETOOLONG: "a name is too long, or folders are nested too deeply: shorten the path",
    errno.EMFILE: "too many files are open: raise `ulimit -n`",
}


def remedy_for(error: OSError) -> str | None:
    """Return the remedy for an error, or None if its number does not tell of one."""
    if not isinstance(error, PermissionError):
        return _REMEDIES.get(error.errno or 0)
    named = [os.fsdecode(path) for path in (error.filename, error.filename2) if isinstance(path, str | bytes)]
    for path in map(_nearest_visible, named):
        # Making, renaming or deleting a file needs the right to write to its folder.
        for place in (path, os.path.dirname(path)):
            with suppress(OSError):
                owner = os.stat(place).st_uid
                needed = os.R_OK | os.W_OK | (os.X_OK if os.path.isdir(place) else 0)
                is_closed = not os.access(place, needed)
                if owner != os.geteuid() and (is_closed or error.errno == errno.EPERM):
                    return f"{place} belongs to {_user_name(owner)}: ask its owner for access"
                if is_closed:
                    return f"{place} is yours, but closed to you: open it with `chmod u+rwX`"
    return "ask its owner for access"


def _nearest_visible(path: str) -> str:
    path = os.path.abspath(path)
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"
