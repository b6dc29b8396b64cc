description: Cut reads into chunks, mates together, and write a table of the chunks
python: steps.builtin.fastq:split
in:
  reads:
  mate: ${{ none? }}
with:
  size: 4000000
out:
  folder: parts/
  chunks: chunks.tsv
