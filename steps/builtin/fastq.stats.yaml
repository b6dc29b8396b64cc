description: Count reads and bases, with their lengths, GC content and quality
python: steps.builtin.fastq:stats
in:
  reads:
  mate: ${{ none? }}
out:
  table: stats.tsv
