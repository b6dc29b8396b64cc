name: builtin
tables:
  chunks: {file: "${{ split.chunks }}", columns: [chunk], paths: [chunk_1, chunk_2]}
steps:
  check:
    use: fastq.check
    in: {reads: r1.fastq}
  split:
    use: fastq.split
    in: {reads: r1.fastq, mate: r2.fastq}
    with: {size: 1}
  stats:
    use: fastq.stats
    each: [chunk]
    in: {reads: "${{ chunk_1 }}", mate: "${{ chunk_2 }}"}
  merge:
    use: fastq.merge
    in: {reads: "${{ chunk_1[*] }}"}
  index:
    use: fasta.index
    in: {genome: genome.fa}
  concat:
    use: table.concat
    in: {tables: "${{ stats.table[*] }}"}
    with: {labels: "${{ stats.chunk[*] }}"}
  matrix:
    use: table.matrix
    in: {tables: "${{ stats.table[*] }}"}
    with: {labels: "${{ stats.chunk[*] }}", id_column: mate, value_column: bases}
    out: {table: bases.tsv}
