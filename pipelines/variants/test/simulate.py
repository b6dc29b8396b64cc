"""Writes a small genome, and reads with known germline and somatic variants. Usage: python simulate.py FOLDER"""

import random
import sys
from pathlib import Path

# For each patient, (sample, status, lanes). p2 has two tumours, and p3 has none.
COHORT = {
    "p1": [("p1_blood", 0, 1), ("p1_tumour", 1, 2)],
    "p2": [("p2_primary", 1, 1), ("p2_blood", 0, 2), ("p2_relapse", 1, 1)],
    "p3": [("p3_blood", 0, 1)],
}
CONTIGS = {"chr1": 6_000, "chr2": 4_000}
FRAGMENT_LENGTH, READ_LENGTH, DEPTH, ERROR_RATE = 300, 100, 40, 0.002
VARIANTS_PER_CONTIG = 3
COMPLEMENT = str.maketrans("ACGT", "TGCA")

Variant = tuple[str, int, str]  # contig, position from 1, new base


def simulate(folder: Path) -> None:
    rng = random.Random(1)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "params.yaml").write_text("sheet: samples.tsv\ngenome: genome.fa\ninterval_size: 4000\n")
    reference = {name: "".join(rng.choices("ACGT", k=length)) for name, length in CONTIGS.items()}
    (folder / "genome.fa").write_text("".join(f">{name}\n{bases}\n" for name, bases in reference.items()))
    free = {name: list(range(FRAGMENT_LENGTH, size - FRAGMENT_LENGTH, 50)) for name, size in CONTIGS.items()}

    def plant() -> list[Variant]:
        return [
            (name, position, other_base(rng, reference[name][position - 1]))
            for name, places in free.items()
            for position in (places.pop(rng.randrange(len(places))) for _ in range(VARIANTS_PER_CONTIG))
        ]

    rows: list[tuple[object, ...]] = [("patient", "sample", "status", "lane", "fastq_1", "fastq_2")]
    planted: list[tuple[object, ...]] = [("patient", "sample", "origin", "contig", "position", "alt")]
    for patient, samples in COHORT.items():
        germline = plant()
        for sample, status, lanes in samples:
            somatic = plant() if status else []
            planted += [(patient, sample, "germline", *variant) for variant in germline]
            planted += [(patient, sample, "somatic", *variant) for variant in somatic]
            chromosomes = [*mutate(reference, germline), *mutate(reference, somatic)]
            for lane in range(1, lanes + 1):
                first, second = (folder / f"{sample}_L{lane}_R{end}.fastq" for end in (1, 2))
                sequence(rng, chromosomes, DEPTH / 2 / lanes, first, second)
                rows.append((patient, sample, status, f"L{lane}", first.name, second.name))
    for name, table in ("samples.tsv", rows), ("planted.tsv", planted):
        (folder / name).write_text("".join("\t".join(map(str, row)) + "\n" for row in table))


def mutate(reference: dict[str, str], variants: list[Variant]) -> list[str]:
    contigs = {name: list(bases) for name, bases in reference.items()}
    for name, position, base in variants:
        contigs[name][position - 1] = base
    return ["".join(bases) for bases in contigs.values()]


def sequence(rng: random.Random, chromosomes: list[str], depth: float, first: Path, second: Path) -> None:
    fragments = []
    for bases in chromosomes:
        for _ in range(int(depth * len(bases) / (2 * READ_LENGTH))):
            start = rng.randrange(len(bases) - FRAGMENT_LENGTH)
            fragments.append(bases[start : start + FRAGMENT_LENGTH + rng.randint(-30, 30)])
    rng.shuffle(fragments)
    with first.open("w") as forward, second.open("w") as reverse:
        for number, fragment in enumerate(fragments):
            for file, strand in (forward, fragment), (reverse, fragment[::-1].translate(COMPLEMENT)):
                read = [other_base(rng, b) if rng.random() < ERROR_RATE else b for b in strand[:READ_LENGTH]]
                file.write(f"@pair{number}\n{''.join(read)}\n+\n{'?' * READ_LENGTH}\n")


def other_base(rng: random.Random, base: str) -> str:
    return rng.choice("ACGT".replace(base, ""))


if __name__ == "__main__":
    simulate(Path(sys.argv[1]))
