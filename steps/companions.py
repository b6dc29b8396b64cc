"""Telling by its name whether a file belongs with another: as its index, as a looser companion, or not at all."""

import re
from collections.abc import Iterable

_COMPRESSED = re.compile(r"\.(b?gz|bz2|xz|zst)$")
_OF_AN_ALIGNER = (
    r"amb|ann|bwt|pac|sa|0123|bwt\.2bit\.64|mmi|(rev\.)?\d\.(ht2|bt2|ebwt)l?"
    r"|(\d+\.)?[np](db|hr|in|js|ot|sq|tf|to|al|og|os)"
)
# What an index adds to the whole name of its data, as in x.bam.bai.
_ADDED = re.compile(
    rf"bai|crai|csi|tbi|fai|gzi|idx|index|sbi|pbi|bgi|gbi|px2|fxi|ssi|dict|h3[fimp]|i1[fimp]|{_OF_AN_ALIGNER}"
)
# What it may have in place of the ending, as in x.bai.
_IN_PLACE = {
    "bam": re.compile("bai|csi"),
    "cram": re.compile("crai"),
    **dict.fromkeys(("fa", "fasta", "fna", "faa", "fas"), re.compile(f"dict|fai|{_OF_AN_ALIGNER}")),
}
# The other files of a set that tools take by one name, as PLINK does.
_PARTS = {"bed": ("bim", "fam"), "pgen": ("pvar", "psam"), "ped": ("map",), "bgen": ("sample",)}
# One file of a numbered index, which a pipeline may declare for them all.
_NUMBERED = re.compile(r"(.+?)\.(?:rev\.)?\d\.((?:ht2|bt2|ebwt)l?)")
# Files that tell of a run, and so differ each time.
_OF_A_RUN = re.compile(
    r"(^|[._-])((run)?logs?|(std)?(err|out)|errors?|time|timings?|benchmarks?|metrics|report|html|pdf|te?mp)($|[._-])",
    re.IGNORECASE,
)


def base_of(path: str) -> str:
    """Return a path without the ending of its format, which is what it shares with its companions."""
    if numbered := _NUMBERED.fullmatch(path):
        return numbered[1]
    folder, slash, name = _COMPRESSED.sub("", path.rstrip("/")).rpartition("/")
    return folder + slash + (name.rpartition(".")[0] or name)


def is_index(path: str, data: str) -> bool:
    """Return whether a file is named as an index of `data`, and so is of no use without it."""
    if path.startswith(f"{data}.") and _ADDED.fullmatch(path, len(data) + 1):
        return True
    if not path.startswith(start := f"{base_of(data)}."):
        return False
    if ours := _NUMBERED.fullmatch(data):
        return bool((theirs := _NUMBERED.fullmatch(path)) and theirs.groups() == ours.groups())
    endings = _IN_PLACE.get(data[len(start) :].partition(".")[0].lower())
    return bool(endings and endings.fullmatch(path, len(start)))


def is_part(path: str, data: str) -> bool:
    """Return whether a file is one that `data` cannot be read without, as x.bim is for x.bed."""
    stem, _, ending = data.rpartition(".")
    return path in (f"{stem}.{other}" for other in _PARTS.get(ending, ()))


def is_of_a_run(ending: str) -> bool:
    """Return whether a name's ending is that of a log or the like."""
    return _OF_A_RUN.search(ending) is not None


def is_companion(path: str, data: str) -> bool:
    """Return whether a file is tracked with `data`: x.bam.bai and x.bim are, but x.log and x.sorted.bam are not."""
    data = data.rstrip("/")
    if not path.startswith(start := f"{base_of(data)}.") or "/" in path[len(start) :]:
        return False
    if is_index(path, data):
        return True
    if path.startswith(f"{data}."):
        return not _OF_A_RUN.search(path[len(data) + 1 :])
    ending = _COMPRESSED.sub("", _without_index(path[len(start) :]))
    return "." not in ending and not _OF_A_RUN.search(ending)


def companions_of(data: Iterable[str], others: list[str]) -> dict[str, list[str]]:
    """Return, for each of the paths in `data` that has any, its companions among `others`."""
    by_base: dict[str, list[str]] = {}
    for path in data if others else ():
        by_base.setdefault(base_of(path), []).append(path)
    found: dict[str, list[str]] = {}
    for other in sorted(others):
        near = [path for dot in re.finditer(r"\.", other) for path in by_base.get(other[: dot.start()], ())]
        # An index belongs to its own data alone.
        owners = [path for path in near if is_index(other, path)]
        for path in owners or (path for path in near if is_companion(other, path)):
            found.setdefault(path, []).append(other)
    return found


def _without_index(name: str) -> str:
    return re.sub(r"\.(bai|crai|csi|tbi|fai|gzi|idx)$", "", name)


def indexed_by(path: str) -> list[str]:
    """Return the paths that a file would be the index of, if it is one whose age tools look at."""
    data = _without_index(path)
    return (
        [] if data == path else [one for one in (data, f"{data}.bam", f"{data}.cram") if is_index(path, one)]
    )
