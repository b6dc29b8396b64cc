name: quickstart
description: From reads to variants. With no params, it simulates the reads and checks what it finds.

params:
  sheet: {type: file, optional: true, help: "Your samples, with the columns sample, fastq_1 and fastq_2"}
  genome: {type: file, optional: true, help: Your reference FASTA. Set it together with sheet}

tables:
  reads:
    file: ${{ params.sheet or simulate.sheet }}
    columns: [sample]
    paths: [fastq_1, fastq_2]
    number: {run: [sample]}         # a sample may have several rows: its runs 1, 2, ...

steps:
  simulate:
    kind: generator                 # makes reference data, on this host even when there is a cluster
    when: not params.sheet and not params.genome
    python: simulate.py:simulate
    out: {genome: genome.fa, reads: reads/, sheet: samples.tsv, truth: planted.tsv}

  index:
    kind: generator
    python: variants.py:index
    in:
      genome: ${{ params.genome or simulate.genome }}
    out: {fasta: genome.fa}

  qc:
    each: [sample, run]             # one task for each run of each sample
    use: fastq.stats                # a built-in step
    in:
      reads: ${{ fastq_1 }}
      mate: ${{ fastq_2? }}         # ? allows an empty cell: single-end reads

  align:
    each: [sample, run]
    python: variants.py:align       # a plain function, which gets in, with and out as arguments
    in:
      fasta: ${{ index.fasta }}     # a reference to an output is what orders the steps
      reads: ${{ fastq_1 }}
      mate: ${{ fastq_2? }}
    with:
      sample: ${{ sample }}
    out: {bam: sorted.bam}

  call:
    each: [sample]
    python: variants.py:call
    in:
      fasta: ${{ index.fasta }}
      bams: ${{ align.bam[*] }}     # [*] gathers: here, all the runs of this sample
    out: {vcf: variants.vcf}

  report:
    kind: non-parallel              # light work, one task at a time, on this host
    python: report.py:report
    in:
      stats: ${{ qc.table[*] }}
      vcfs: ${{ call.vcf[*] }}      # with no `each`, it gathers every sample
      truth: ${{ simulate.truth? }}
    with:
      stats_samples: ${{ qc.sample[*] }}
    out: {text: report.txt}
