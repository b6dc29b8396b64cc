"""Count each sample's reads and variants and, if the reads were simulated, compare with what was planted."""

import csv
from collections import Counter
from pathlib import Path

import pysam

MIN_QUALITY = 20


def report(
    stats: list[Path], stats_samples: list[str], vcfs: list[Path], truth: Path | None, text: Path
) -> None:
    reads: Counter[str] = Counter()
    for sample, table in zip(stats_samples, stats, strict=True):
        reads[sample] += sum(int(row["reads"]) for row in rows(table))

    called = set()
    for vcf in vcfs:
        with pysam.VariantFile(str(vcf)) as records:
            [sample] = records.header.samples
            called |= {(sample, r.chrom, r.pos, r.alts[0]) for r in records if r.qual >= MIN_QUALITY}
    variants = Counter(sample for sample, *_ in called)

    lines = [f"{'sample':<12} {'reads':>10} {'variants':>10}"]
    lines += [f"{sample:<12} {count:>10} {variants[sample]:>10}" for sample, count in reads.items()]
    if truth:
        planted = {(row["sample"], row["contig"], int(row["position"]), row["alt"]) for row in rows(truth)}
        found, others = len(called & planted), len(called - planted)
        lines.append(f"\nFound {found} of {len(planted)} planted variants, and {others} others.")
    else:
        lines.append(f"\nFound {len(called)} variants.")
    text.write_text("\n".join(lines) + "\n")


def rows(table: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(table.read_text().splitlines(), delimiter="\t"))
