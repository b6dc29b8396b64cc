description: Join several files of reads into one, and their mates into another
python: steps.builtin.fastq:merge
in:
  reads:
  mate: ${{ none? }}
out:
  r1: r1.fastq.gz
  r2: {path: r2.fastq.gz, optional: true}
