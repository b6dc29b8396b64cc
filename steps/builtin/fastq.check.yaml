description: Fail unless reads are well formed, not truncated and in step with their mates
python: steps.builtin.fastq:check
in:
  reads:
  mate: ${{ none? }}
with:
  min_reads: 1
out:
  report: check.tsv
