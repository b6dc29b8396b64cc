from itertools import islice
from pathlib import Path


def measure(reads: Path, row: Path, sample: str, digits: int) -> None:
    count = bases = gc = 0
    with reads.open() as lines:
        for sequence in islice(lines, 1, None, 4):
            count += 1
            bases += len(sequence.strip())
            gc += sequence.count("G") + sequence.count("C")
    row.write_text(f"{sample}\t{count}\t{gc / max(bases, 1):.{digits}f}\n")
