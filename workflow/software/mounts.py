"""Which of the host's folders a container needs, so that paths mean the same inside it."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from os.path import dirname, join, normpath, realpath
from pathlib import PurePath

from workflow.model.names import locate

# Mounting one of these would hide the image's own programs, or its places to write.
_THE_IMAGES_OWN = re.compile(
    r"/|/(s?bin|dev|etc|home|lib\w*|opt|proc|root|run|sys|tmp|usr|var)|/var/tmp|/dev/shm"
    r"|/usr(/local)?(/(s?bin|lib\w*|share))?"
)
_MOST_SIBLINGS = 16


def mounts_for(paths: Iterable[str]) -> dict[str, str]:
    """Each place in the container, parents first, with what to mount there.

    A file comes with its folder, which holds its index. Links are followed, and their targets mounted too.
    """
    found = _Mounts()
    for path in paths:
        found.add(path, path)
    mounts = found.sources
    # A command line has room for only so many.
    for depth in range(max((place.count("/") for place in mounts), default=0), 1, -1):
        siblings = Counter(dirname(place) for place in mounts if place.count("/") == depth)
        for parent, count in siblings.items():
            if count > _MOST_SIBLINGS and os.path.isdir(parent) and not _is_the_images_own(parent):
                mounts.setdefault(parent, realpath(parent))
    return {place: mounts[place] for place in sorted(mounts) if not _is_covered(place, mounts)}


def _is_the_images_own(folder: str) -> bool:
    return _THE_IMAGES_OWN.fullmatch(folder) is not None or folder == os.path.expanduser("~")


def _parents(path: str) -> Iterator[str]:
    return map(str, PurePath(path).parents)


def _is_covered(place: str, mounts: dict[str, str]) -> bool:
    above = next((parent for parent in _parents(place) if parent in mounts), None)
    return above is not None and realpath(mounts[above] + place.removeprefix(above)) == mounts[place]


class _Mounts:
    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        self._seen: set[str] = set()

    def add(self, inside: str, outside: str) -> None:
        """They differ after a `..` in a link, since a mount's parent is not its source's."""
        if inside in self._seen or not os.path.exists(outside):
            return
        self._seen.add(inside)
        if os.path.isdir(outside):
            self.sources[inside] = realpath(outside)
        elif _is_the_images_own(dirname(inside)):
            self.sources[inside] = realpath(outside)
            if stem := os.path.basename(outside).partition(".")[0]:
                for name in glob.glob(f"{glob.escape(stem)}.*", root_dir=dirname(outside)):
                    self.add(join(dirname(inside), name), join(dirname(outside), name))
        else:
            self.add(dirname(inside), dirname(outside))
        if os.path.islink(outside):
            target = os.readlink(outside)
            self.add(normpath(join(dirname(inside), target)), locate(target, dirname(outside)))
        if inside in self.sources:
            # A link further up shows as one if some other mount holds it.
            for link in filter(os.path.islink, _parents(outside)):
                onward = locate(os.readlink(link), dirname(link)) + outside.removeprefix(link)
                self.add(onward, onward)
