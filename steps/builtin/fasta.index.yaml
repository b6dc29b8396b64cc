description: Unpack and index a genome, and write a table of its contigs
kind: generator
python: steps.builtin.fasta:index
in:
  genome:
out:
  fasta: genome.fa
  contigs: contigs.tsv
