name: starter
description: Counts the reads of each sample, and measures their GC content.

params:
  sheet: {type: file, default: samples.tsv, help: One row for each lane of each sample}
  digits: {type: int, default: 3, help: Decimal places in the summary}

tables:
  reads:
    file: ${{ params.sheet }}
    paths: [fastq]

steps:
  merge:
    each: [sample]
    out: {fastq: reads.fastq}
    run: cat ${{ fastq[*] }} > ${{ out.fastq }}

  measure:
    each: [sample]
    python: measure.py:measure
    in:
      reads: ${{ merge.fastq }}
    with:
      sample: ${{ sample }}
      digits: ${{ params.digits }}
    out: {row: row.tsv}

  summary:
    kind: non-parallel
    out: {table: summary.tsv}
    run: |
      printf 'sample\treads\tgc\n' | cat - ${{ measure.row[*] }} > ${{ out.table }}
