name: rnaseq
description: From RNA-seq reads to count matrices, differential expression and one QC report.

params:
  sheet: {type: file, help: "Columns sample and fastq_1; and if you have them fastq_2, strandedness and condition"}
  genome: {type: file, help: "Reference FASTA, plain or gzipped"}
  genes: {type: file, help: "GTF, plain or gzipped"}
  aligner: {default: star_salmon, choices: [star_salmon, hisat2], help: hisat2 counts genes with featureCounts}
  min_reads: {type: int, default: 10000, help: A sample with fewer reads or pairs after trimming is dropped}
  min_mapped: {type: float, default: 5, help: And so is one with a lower percentage of its reads mapped}
  control: {optional: true, help: "The condition that the others are compared with. Default: the sheet's first"}

tables:
  runs:
    file: ${{ params.sheet }}
    columns: [sample, fastq_1]
    optional: [fastq_2, strandedness, condition]
    paths: [fastq_1, fastq_2]
    unique: [fastq_1, fastq_2]
    choices: {strandedness: [auto, forward, reverse, unstranded]}

steps:
  genome:
    use: fasta.index
    in: {genome: "${{ params.genome }}"}

  annotation:
    tools: [gffread]
    out: {gtf: genes.gtf, transcripts: transcripts.fa, genes_of: genes_of.tsv}
    run: |
      gzip -dcf ${{ params.genes }} > ${{ out.gtf }}
      gffread -w ${{ out.transcripts }} -g ${{ genome.fasta }} ${{ out.gtf }}
      gffread --table @id,@geneid ${{ out.gtf }} > ${{ out.genes_of }}

  qc:
    pipeline: ../lib/qc.yaml
    each: [sample]
    on_failure: skip
    with:
      reads: ${{ fastq_1[*] }}
      mates: ${{ fastq_2[*]? }}
      name: ${{ sample }}

  align:
    pipeline: steps/align.yaml
    each: [sample]
    when: qc.kept >= params.min_reads
    on_failure: skip
    with:
      name: ${{ sample }}
      reads: ${{ qc.reads }}
      strandedness: ${{ strandedness? }}
      aligner: ${{ params.aligner }}
      genome: ${{ genome.fasta }}
      gtf: ${{ annotation.gtf }}
      transcripts: ${{ annotation.transcripts }}

  measure:
    pipeline: steps/measure.yaml
    each: [sample]
    when: align.mapped >= params.min_mapped
    on_failure: skip
    with:
      name: ${{ sample }}
      reads: ${{ qc.reads }}
      bam: ${{ align.bam }}
      transcript_bam: ${{ align.transcript_bam? }}
      salmon_index: ${{ align.salmon_index }}
      strand: ${{ align.strand }}
      paired: ${{ align.paired }}
      aligner: ${{ params.aligner }}
      gtf: ${{ annotation.gtf }}
      transcripts: ${{ annotation.transcripts }}
      genes_of: ${{ annotation.genes_of }}

  samples:
    description: Every sample, and why any was dropped
    python: samples.py:describe
    with:
      rows: ${{ sample[*] }}
      trimmed: {sample: "${{ qc.sample[*]? }}", reads: "${{ qc.raw[*]? }}", trimmed_reads: "${{ qc.kept[*]? }}"}
      aligned:
        sample: ${{ align.sample[*]? }}
        inferred_strand: ${{ align.inferred[*]? }}
        used_strand: ${{ align.strand[*]? }}
        percent_mapped: ${{ align.mapped[*]? }}
      measured: {sample: "${{ measure.sample[*]? }}", percent_duplicates: "${{ measure.duplicates[*]? }}"}
      min_reads: ${{ params.min_reads }}
      min_mapped: ${{ params.min_mapped }}
    out: {table: samples_mqc.tsv}

  gene_counts: &matrix
    use: table.matrix
    in: {tables: "${{ measure.genes[*] }}"}
    with: {labels: "${{ measure.sample[*] }}", id_column: Name, value_column: NumReads}

  transcript_counts:
    <<: *matrix
    in: {tables: "${{ measure.transcripts[*] }}"}

  transcript_tpm:
    <<: *matrix
    in: {tables: "${{ measure.transcripts[*] }}"}
    with: {labels: "${{ measure.sample[*] }}", id_column: Name, value_column: TPM}

  deseq2:
    tools: [Rscript]
    memory: 2G
    in: {script: deseq2.R}
    out: {folder: deseq2/}
    run: |
      Rscript --vanilla ${{ in.script }} ${{ gene_counts.table }} ${{ sample[*] | lines }} ${{ condition[*]? | lines }} \
        ${{ out.folder }} "${{ params.control? }}"

  multiqc:
    use: ../lib/multiqc.yaml
    in:
      logs: ["${{ samples.table }}", "${{ qc.reports[*]? }}", "${{ align.reports[*]? }}", "${{ measure.reports[*]? }}"]

publish:
  samples.tsv: ${{ samples.table }}
  multiqc.html: ${{ multiqc.html }}
  counts/genes.tsv: ${{ gene_counts.table }}
  counts/transcripts.tsv: ${{ transcript_counts.table }}
  counts/transcripts_tpm.tsv: ${{ transcript_tpm.table }}
  deseq2: ${{ deseq2.folder }}
  fastqc/: ${{ qc.pages[*] }}
  bams/${{ sample }}.bam: ${{ measure.bam }}
  coverage/: ${{ measure.tracks[*] }}
