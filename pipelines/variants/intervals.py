"""Cutting a genome, or regions of it, into intervals of about one size."""

import sys
from collections.abc import Iterator
from pathlib import Path

Region = tuple[str, int, int]


def cut(contigs: Path, regions: Path | None, size: int, sheet: Path, beds: Path, whole: Path) -> None:
    if size < 1:
        sys.exit("interval_size must be 1 or more")
    lengths = {name: int(length) for name, length in map(str.split, contigs.read_text().splitlines()[1:])}
    wanted = list(merged(regions, lengths)) if regions else [(name, 0, end) for name, end in lengths.items()]
    whole.write_text(as_bed(wanted))
    intervals: list[list[Region]] = []
    room = 0
    for name, start, end in wanted:
        while start < end:
            if not room:
                intervals.append([])
                room = size
            stop = min(end, start + room)
            intervals[-1].append((name, start, stop))
            room, start = room - (stop - start), stop
    beds.mkdir()
    for number, interval in enumerate(intervals, 1):
        (beds / f"{number}.bed").write_text(as_bed(interval))
    rows = (f"{number}\t{beds}/{number}.bed\n" for number in range(1, len(intervals) + 1))
    sheet.write_text("interval\tbed\n" + "".join(rows))


def merged(bed: Path, lengths: dict[str, int]) -> Iterator[Region]:
    """Yield a BED file's regions in the genome's order, with those that overlap joined."""
    found: dict[str, list[tuple[int, int]]] = {name: [] for name in lengths}
    for number, line in enumerate(bed.read_text(encoding="utf-8-sig").splitlines(), 1):
        if line.strip() and not line.startswith(("#", "track", "browser")):
            name, start, end, *_ = *line.split(), "", ""
            if not (start.isdecimal() and end.isdecimal() and int(start) < int(end) <= lengths.get(name, 0)):
                sys.exit(f"{bed}:{number}: this is not a region of the genome: {line}")
            found[name].append((int(start), int(end)))
    if not any(found.values()):
        sys.exit(f"{bed} has no region")
    for name, spans in found.items():
        joined: list[tuple[int, int]] = []
        for first, last in sorted(spans):
            if joined and first <= joined[-1][1]:
                joined[-1] = joined[-1][0], max(joined[-1][1], last)
            else:
                joined.append((first, last))
        yield from ((name, *span) for span in joined)


def as_bed(regions: list[Region]) -> str:
    return "".join(f"{name}\t{start}\t{end}\n" for name, start, end in regions)
