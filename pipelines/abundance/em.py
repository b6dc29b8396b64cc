"""Transcript abundance by expectation maximisation. The state is each transcript's count of fragments."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from steps import Done


class Classes(NamedTuple):
    reads: np.ndarray
    # An entry for each transcript of each class.
    class_of: np.ndarray
    transcript_of: np.ndarray


class Abundance:
    def __init__(self, lengths: Path, table: Path, tolerance: float):
        with lengths.open() as file:
            rows = list(csv.DictReader(file, delimiter="\t"))
        self.numbers = {row["target_id"]: number for number, row in enumerate(rows)}
        self.lengths = np.array([float(row["eff_length"]) for row in rows])
        self.table, self.tolerance = table, tolerance

    def load(self, partition: Path) -> Classes:
        rows = [line.split("\t") for line in partition.read_text().splitlines()]
        entries = [(index, self.numbers[name]) for index, row in enumerate(rows) for name in row[1:]]
        class_of, transcript_of = np.array(entries, dtype=np.intp).reshape(-1, 2).T.copy()
        return Classes(np.array([float(row[0]) for row in rows]), class_of, transcript_of)

    def initialize(self) -> np.ndarray:
        return np.ones(len(self.lengths))

    def map(self, classes: Classes, counts: np.ndarray) -> np.ndarray:
        """Share out each class's fragments by its transcripts' counts for each base."""
        weights = counts[classes.transcript_of] / self.lengths[classes.transcript_of]
        reads_per_weight = classes.reads / np.bincount(classes.class_of, weights)
        shares = weights * reads_per_weight[classes.class_of]
        return np.bincount(classes.transcript_of, shares, len(counts))

    def reduce(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left + right

    def update(self, counts: np.ndarray, total: np.ndarray) -> np.ndarray | Done:
        return Done(total) if np.abs(total - counts).max() < self.tolerance else total

    def finish(self, counts: np.ndarray) -> None:
        rates = counts / self.lengths
        tpms = 1e6 * rates / (rates.sum() or 1)
        rows = zip(self.numbers, counts, tpms, strict=True)
        lines = (f"{name}\t{count:.4f}\t{tpm:.4f}\n" for name, count, tpm in rows)
        self.table.write_text("transcript\tcount\ttpm\n" + "".join(lines))
