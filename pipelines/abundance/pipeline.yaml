name: abundance
description: Transcript abundance by expectation maximisation, as an iterate step over kallisto's pseudoalignments.

params:
  sheet:
    type: file
    help: One row for each run, with the columns sample, fastq_1 and fastq_2 (empty for single-end reads)
  transcripts: {type: file, help: Transcript sequences as FASTA}
  fragment_length: {type: float, default: 200, help: Mean fragment length of single-end samples}
  fragment_sd: {type: float, default: 20, help: Standard deviation of that length}
  parts: {type: int, default: 8, help: How many partitions a sample's classes are dealt into}
  workers: {type: int, default: 2, help: Processes for each sample's EM}
  tolerance: {type: float, default: 1e-3, help: Stop when no transcript's count changes by this many reads}
  max_rounds: {type: int, default: 10000, help: Fail after this many rounds. Raising it continues the work}

tables:
  runs:
    file: ${{ params.sheet }}
    columns: [sample]
    paths: [fastq_1, fastq_2]
  parts:
    file: ${{ classes.parts }}
    columns: [part]
    paths: [part_file]

steps:
  index:
    kind: generator
    tools: [kallisto]
    out: {index: transcripts.idx}
    run: kallisto index -i ${{ out.index }} ${{ params.transcripts }}

  reads:
    each: [sample]
    use: fastq.merge
    in:
      reads: ${{ fastq_1[*] }}
      mate: ${{ fastq_2[*]? }}
    out:
      r1: {path: r1.fastq.gz, temp: true}
      r2: {path: r2.fastq.gz, temp: true, optional: true}

  # Of kallisto's own estimate, only the effective lengths are used.
  pseudoalign:
    each: [sample]
    tools: [kallisto]
    out:
      bam: {path: pseudoalignments.bam, temp: true}
      abundance: abundance.tsv
    run: |
      layout=()
      [[ "${{ reads.r2? }}" ]] || layout=(--single -l ${{ params.fragment_length }} -s ${{ params.fragment_sd }})
      kallisto quant -t ${{ task.cpus }} --plaintext --pseudobam -i ${{ index.index }} -o . "${layout[@]}" \
        ${{ reads.r1 }} ${{ reads.r2? }}

  classes:
    each: [sample]
    python: classes.py:count_classes
    in:
      bam: ${{ pseudoalign.bam }}
    with:
      count: ${{ params.parts }}
    out: {folder: classes/, parts: parts.tsv}

  em:
    each: [sample]
    iterate: em.py:Abundance
    partitions: ${{ part_file[*] }}
    max_rounds: ${{ params.max_rounds }}
    cpus: ${{ params.workers }}
    in:
      lengths: ${{ pseudoalign.abundance }}
    with:
      tolerance: ${{ params.tolerance }}
    out: {table: abundance.tsv}

  counts:
    kind: non-parallel
    use: table.matrix
    in:
      tables: ${{ em.table[*] }}
    with:
      labels: ${{ em.sample[*] }}
      id_column: transcript
      value_column: count
    out: {table: counts.tsv}
