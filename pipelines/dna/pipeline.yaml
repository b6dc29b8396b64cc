name: dna
description: Joint variant calling from short reads, with fastp, bwa, samtools and bcftools.

params:
  sheet:
    type: file
    help: One row for each unit (a lane or library), with the columns sample, unit, fastq_1 and fastq_2
  genome: {type: file, help: "Reference FASTA, plain or gzipped"}

tables:
  reads:
    file: ${{ params.sheet }}
    columns: [sample, unit]
    paths: [fastq_1, fastq_2]
  contigs:
    file: ${{ reference.contigs }}
    columns: [contig, length]

steps:
  reference:
    use: fasta.index
    in:
      genome: ${{ params.genome }}

  index:
    kind: generator
    tools: [bwa]
    out: {folder: bwa/}
    run: |
      mkdir -p ${{ out.folder }}
      bwa index -p ${{ out.folder }}/genome ${{ reference.fasta }}

  # fastp exits 0 on a truncated file and on mates that are out of step.
  check:
    each: [sample, unit]
    use: fastq.check
    in:
      reads: ${{ fastq_1 }}
      mate: ${{ fastq_2? }}

  trim:
    each: [sample, unit]
    memory: 2G                      # fastp takes over 1G, however few the reads
    tools: [fastp]
    out:
      r1: r1.fastq.gz
      r2: {path: r2.fastq.gz, optional: true}
      json: fastp.json
      html: fastp.html
      counts: counts.tsv
    run: |
      mate="${{ fastq_2? }}"
      fastp -w ${{ task.cpus }} -i ${{ fastq_1 }} -o ${{ out.r1 }} ${mate:+-I "$mate" -O r2.fastq.gz} \
        -j ${{ out.json }} -h ${{ out.html }}
      raw=$(tail -n 1 ${{ check.report }} | cut -f2)
      lines=$(gzip -dc ${{ out.r1 }} | wc -l)
      printf '%s\t%s\t%s\t%s\n' sample unit raw_pairs trimmed_pairs \
        ${{ sample }} ${{ unit }} "$raw" "$((lines / 4))" > ${{ out.counts }}

  align:
    each: [sample, unit]
    cpus: 2
    tools: [bwa, samtools]
    out: {bam: unit.bam}
    run: |
      # -K fixes the batch size, so that the result does not depend on the number of threads.
      bwa mem -t ${{ task.cpus }} -K 10000000 -R "@RG\tID:${{ sample }}.${{ unit }}\tSM:${{ sample }}\tPL:ILLUMINA" \
        ${{ index.folder }}/genome ${{ trim.r1 }} ${{ trim.r2? }} | samtools sort -o ${{ out.bam }}

  merge:
    each: [sample]
    tools: [samtools]
    out: {bam: sample.bam, counts: counts.tsv}
    run: |
      samtools merge -o ${{ out.bam }} ${{ align.bam[*] }}
      samtools index -c ${{ out.bam }}
      primary=$(samtools view -c -F 0x900 ${{ out.bam }})
      mapped=$(samtools view -c -F 0x904 ${{ out.bam }})
      paired=$(samtools view -c -F 0x904 -f 2 ${{ out.bam }})
      printf '%s\t%s\t%s\t%s\n' sample primary_reads mapped properly_paired \
        ${{ sample }} "$primary" "$mapped" "$paired" > ${{ out.counts }}

  call:
    each: [contig]
    tools: [bcftools]
    out: {bcf: calls.bcf}
    run: |
      # As a file, since -r misreads a name with a colon, such as HLA-A*01:01.
      printf '%s\t1\t%s\n' ${{ contig }} ${{ length }} > "$TMPDIR/region.tsv"
      bcftools mpileup -Ou -R "$TMPDIR/region.tsv" -f ${{ reference.fasta }} -b ${{ merge.bam[*] | lines }} |
        bcftools call -mv -Ob -o ${{ out.bcf }}

  variants:
    tools: [bcftools]
    out: {vcf: calls.vcf.gz, table: variants.tsv}
    run: |
      bcftools concat -Oz -o ${{ out.vcf }} -f ${{ call.bcf[*] | lines }}
      {
        printf 'CHROM\tPOS\tREF\tALT\t'; bcftools query -l ${{ out.vcf }} | paste -s -
        bcftools query -f '%CHROM\t%POS\t%REF\t%ALT[\t%GT]\n' ${{ out.vcf }}
      } > ${{ out.table }}

  read_counts:
    kind: non-parallel
    use: table.concat
    in:
      tables: ${{ trim.counts[*] }}
    out: {table: read_counts.tsv}

  mapped_counts:
    kind: non-parallel
    use: table.concat
    in:
      tables: ${{ merge.counts[*] }}
    out: {table: mapped_counts.tsv}
