"""Writes a small genome, its genes, and the reads of eight samples. Usage: python simulate.py FOLDER"""

import gzip
import random
import sys
from pathlib import Path

GENES, EXON, INTRON, READ = 40, 400, 200, 75
# These genes have eight times the reads in the treated samples.
RAISED = ("g1", "g2", "g3")
# Each sample's condition, strandedness, number of lanes and number of ends.
SAMPLES = {
    "control1": ("control", "reverse", 2, 2),
    "control2": ("control", "forward", 1, 2),
    "control3": ("control", "unstranded", 1, 2),
    "treated1": ("treated", "reverse", 1, 1),
    "treated2": ("treated", "reverse", 2, 2),
    "treated3": ("treated", "forward", 1, 1),
    "shallow": ("treated", "reverse", 1, 2),
    "foreign": ("control", "reverse", 1, 2),
}


def reverse_complement(bases: str) -> str:
    return bases[::-1].translate(str.maketrans("ACGT", "TGCA"))


def simulate(folder: Path) -> None:
    rng = random.Random(1)
    folder.mkdir(parents=True, exist_ok=True)
    genome, gtf, transcripts = "".join(rng.choices("ACGT", k=500)), "", {}
    for number in range(1, GENES + 1):
        first, second, gap = ("".join(rng.choices("ACGT", k=EXON)) for _ in range(3))
        strand, ids = "+-"[number % 2], f'gene_id "g{number}"; transcript_id "t{number}";'
        intron = f"GT{gap[::-1][: INTRON - 4]}AG"
        for start in (len(genome) + 1, len(genome) + EXON + INTRON + 1):
            gtf += f"chr1\tsimulated\texon\t{start}\t{start + EXON - 1}\t.\t{strand}\t.\t{ids}\n"
        gene = first + intron + second
        genome += (gene if strand == "+" else reverse_complement(gene)) + gap
        transcripts[f"g{number}"] = first + second
    (folder / "genome.fa").write_text(f">chr1\n{genome}\n")
    (folder / "genes.gtf").write_text(gtf)

    levels = {gene: rng.choice([15, 30, 60, 120]) for gene in transcripts}
    sheet, truth = "sample,fastq_1,fastq_2,strandedness,condition\n", "sample\tgene\tfragments\n"
    for sample, (condition, strand, lanes, ends) in SAMPLES.items():
        fragments = []
        for gene, bases in transcripts.items():
            level = levels[gene] * (8 if condition == "treated" and gene in RAISED else 1)
            count = 1 if sample == "shallow" else round(level * rng.uniform(0.7, 1.3))
            truth += f"{sample}\t{gene}\t{count}\n"
            if sample == "foreign" and gene != "g1":
                bases = "".join(rng.choices("ACGT", k=len(bases)))
            for _ in range(count):
                piece = bases[rng.randrange(len(bases) - 260) :][: rng.randint(200, 260)]
                is_sense = strand == "forward" or (strand == "unstranded" and rng.random() < 0.5)
                fragments.append(piece if is_sense else reverse_complement(piece))
        rng.shuffle(fragments)
        for lane in range(lanes):
            names = [f"{sample}_L{lane + 1}_R{end + 1}.fastq.gz" for end in range(ends)]
            for name, turn in zip(names, (str, reverse_complement), strict=False):
                reads = enumerate(fragments[lane::lanes])
                text = "".join(
                    f"@{lane}.{at}\n{turn(bases)[:READ]}\n+\n{'?' * READ}\n" for at, bases in reads
                )
                (folder / name).write_bytes(gzip.compress(text.encode(), 1, mtime=0))
            sheet += f"{sample},{names[0]},{names[1] if ends == 2 else ''},auto,{condition}\n"
    (folder / "samples.csv").write_text(sheet)
    (folder / "truth.tsv").write_text(truth)
    params = "sheet: samples.csv\ngenome: genome.fa\ngenes: genes.gtf\nmin_reads: 500\nmin_mapped: 50\n"
    (folder / "params.yaml").write_text(params)


if __name__ == "__main__":
    simulate(Path(sys.argv[1]))
