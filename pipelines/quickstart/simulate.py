"""Make a small genome, and paired reads from samples that differ from it at known places."""

import random
from pathlib import Path

RUNS = {"ada": 2, "ben": 1, "cyd": 1}  # how many times each sample was sequenced
GENOME_LENGTH, FRAGMENT_LENGTH, READ_LENGTH = 30_000, 300, 100
VARIANTS, PAIRS, ERROR_RATE = 20, 4_500, 0.005
COMPLEMENT = str.maketrans("ACGT", "TGCA")


def simulate(genome: Path, reads: Path, sheet: Path, truth: Path) -> None:
    rng = random.Random(1)
    reference = "".join(rng.choices("ACGT", k=GENOME_LENGTH))
    genome.write_text(f">chr1\n{reference}\n")
    reads.mkdir(exist_ok=True)
    rows, planted = ["sample\tfastq_1\tfastq_2\n"], ["sample\tcontig\tposition\talt\n"]
    for sample, runs in RUNS.items():
        # Each variant is on one of the sample's two chromosomes, so half of the reads show it.
        mutant = list(reference)
        for place in sorted(rng.sample(range(FRAGMENT_LENGTH, GENOME_LENGTH - FRAGMENT_LENGTH), VARIANTS)):
            mutant[place] = other_base(rng, reference[place])
            planted.append(f"{sample}\tchr1\t{place + 1}\t{mutant[place]}\n")
        for run in range(1, runs + 1):
            first, second = (reads / f"{sample}_{run}_R{end}.fastq" for end in (1, 2))
            sequence(rng, [reference, "".join(mutant)], PAIRS // runs, first, second)
            rows.append(f"{sample}\t{first}\t{second}\n")
    sheet.write_text("".join(rows))
    truth.write_text("".join(planted))


def sequence(rng: random.Random, chromosomes: list[str], pairs: int, first: Path, second: Path) -> None:
    with first.open("w") as forward, second.open("w") as reverse:
        for number in range(pairs):
            start = rng.randrange(GENOME_LENGTH - FRAGMENT_LENGTH)
            fragment = rng.choice(chromosomes)[start : start + FRAGMENT_LENGTH]
            for file, strand in (forward, fragment), (reverse, fragment[::-1].translate(COMPLEMENT)):
                read = [other_base(rng, b) if rng.random() < ERROR_RATE else b for b in strand[:READ_LENGTH]]
                file.write(f"@pair{number}\n{''.join(read)}\n+\n{'?' * READ_LENGTH}\n")


def other_base(rng: random.Random, base: str) -> str:
    return rng.choice("ACGT".replace(base, ""))
