"""The table that says what became of each sample."""

import csv
from pathlib import Path

# Columns by name. One of them is "sample".
Columns = dict[str, list[str]]


def describe(
    rows: list[str],
    trimmed: Columns,
    aligned: Columns,
    measured: Columns,
    min_reads: int,
    min_mapped: float,
    table: Path,
) -> None:
    samples: dict[str, dict[str, str]] = {name: {"sample": name} for name in rows}
    for stage in (trimmed, aligned, measured):
        for cells in zip(*stage.values(), strict=True):
            row = dict(zip(stage, cells, strict=True))
            samples[row["sample"]] |= row
    for name, row in samples.items():
        if name in measured["sample"]:
            row["status"] = (
                "kept" if row["inferred_strand"] == row["used_strand"] else "kept; check its strand"
            )
        elif int(row.get("trimmed_reads", min_reads)) < min_reads:
            row["status"] = "dropped: too few reads"
        elif float(row.get("percent_mapped", min_mapped)) < min_mapped:
            row["status"] = "dropped: too few mapped"
        else:
            row["status"] = "failed"
    with table.open("w", newline="", encoding="utf-8") as file:
        columns = dict.fromkeys(["sample", "status", *trimmed, *aligned, *measured])
        writer = csv.DictWriter(file, columns, delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(samples.values())
