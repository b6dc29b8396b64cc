name: rna
description: Unstranded RNA-seq counts, of transcripts with kallisto and of genes with hisat2 and featureCounts.

params:
  sheet:
    type: file
    help: One row for each run, with the columns sample, fastq_1 and fastq_2 (empty for single-end reads)
  genome: {type: file, help: "Reference FASTA, plain or gzipped"}
  genes: {type: file, help: Annotation of that genome as GTF}
  transcripts: {type: file, help: Transcript sequences as FASTA}
  fragment_length: {type: float, default: 200, help: Mean fragment length of single-end samples}
  fragment_sd: {type: float, default: 20, help: Standard deviation of that length}

tables:
  runs:
    file: ${{ params.sheet }}
    columns: [sample]
    paths: [fastq_1, fastq_2]

steps:
  reference:
    use: fasta.index
    in:
      genome: ${{ params.genome }}

  hisat2_index:
    kind: generator
    tools: [hisat2-build]
    out: {folder: index/}
    run: |
      # hisat2-build would split a path at its commas.
      mkdir -p ${{ out.folder }}
      ln -s ${{ reference.fasta }} genome.fa
      hisat2-build -p ${{ task.cpus }} genome.fa ${{ out.folder }}/genome
      rm genome.fa

  kallisto_index:
    kind: generator
    tools: [kallisto]
    out: {index: transcripts.idx}
    run: kallisto index -i ${{ out.index }} ${{ params.transcripts }}

  # Checks and joins the runs of a sample. A single-end sample gets no r2.
  reads:
    each: [sample]
    use: fastq.merge
    in:
      reads: ${{ fastq_1[*] }}
      mate: ${{ fastq_2[*]? }}
    out:
      r1: {path: r1.fastq.gz, temp: true}
      r2: {path: r2.fastq.gz, temp: true, optional: true}

  quantify:
    each: [sample]
    tools: [kallisto]
    out: {abundance: abundance.tsv, info: run_info.json, counts: counts.tsv}
    run: |
      layout=()
      [[ "${{ reads.r2? }}" ]] || layout=(--single -l ${{ params.fragment_length }} -s ${{ params.fragment_sd }})
      kallisto quant -t ${{ task.cpus }} --plaintext -i ${{ kallisto_index.index }} -o . "${layout[@]}" \
        ${{ reads.r1 }} ${{ reads.r2? }}
      LC_ALL=C awk -F'\t' 'NR == 1 {print "transcript\tcount"} NR > 1 {printf "%s\t%.2f\n", $1, $4}' \
        ${{ out.abundance }} > ${{ out.counts }}

  align:
    each: [sample]
    tools: [hisat2, samtools]
    out: {bam: sample.bam}
    run: |
      # hisat2 hands its arguments to a shell again, so it only gets links with plain names.
      (
        cd "$TMPDIR"
        ln -s ${{ hisat2_index.folder }} index
        ln -s ${{ reads.r1 }} r1.fastq.gz
        layout=(-U r1.fastq.gz)
        if [[ "${{ reads.r2? }}" ]]; then
          ln -s "${{ reads.r2? }}" r2.fastq.gz
          layout=(-1 r1.fastq.gz -2 r2.fastq.gz)
        fi
        # Splice sites learnt on the way would make the result depend on the timing of threads.
        hisat2 -p ${{ task.cpus }} --reorder --no-temp-splicesite -x index/genome "${layout[@]}"
      ) | samtools sort -o ${{ out.bam }}

  count:
    each: [sample]
    tools: [featureCounts, samtools]
    out: {counts: counts.tsv}
    run: |
      paired=$(samtools view -c -f 1 ${{ align.bam }})
      layout=()
      [[ $paired == 0 ]] || layout=(-p --countReadPairs)
      featureCounts -T ${{ task.cpus }} "${layout[@]}" -a ${{ params.genes }} -o featurecounts.txt ${{ align.bam }}
      { printf 'gene\tcount\n'; tail -n +3 featurecounts.txt | cut -f1,7; } > ${{ out.counts }}

  mapped:
    each: [sample]
    tools: [samtools]
    out: {counts: counts.tsv}
    run: |
      pairs=$(grep '"n_processed"' ${{ quantify.info }} | tr -dc 0-9)
      pseudoaligned=$(grep '"n_pseudoaligned"' ${{ quantify.info }} | tr -dc 0-9)
      mapped=$(samtools view -c -F 0x904 ${{ align.bam }})
      printf '%s\t%s\t%s\n' pairs kallisto_pseudoaligned_pairs hisat2_mapped_reads \
        "$pairs" "$pseudoaligned" "$mapped" > ${{ out.counts }}

  genes:
    kind: non-parallel
    use: table.matrix
    in:
      tables: ${{ count.counts[*] }}
    with:
      labels: ${{ count.sample[*] }}
      id_column: gene
      value_column: count
    out: {table: gene_counts.tsv}

  transcripts:
    kind: non-parallel
    use: table.matrix
    in:
      tables: ${{ quantify.counts[*] }}
    with:
      labels: ${{ quantify.sample[*] }}
      id_column: transcript
      value_column: count
    out: {table: kallisto_counts.tsv}

  mapped_counts:
    kind: non-parallel
    use: table.concat
    in:
      tables: ${{ mapped.counts[*] }}
    with:
      labels: ${{ mapped.sample[*] }}
    out: {table: mapped_counts.tsv}
