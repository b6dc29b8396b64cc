name: somatic
description: Variants that a tumour has and its patient's normal lacks. With no params, on simulated reads.

params:
  sheet:
    type: file
    optional: true
    help: Columns patient, sample, status (0 normal, 1 tumour), lane, fastq_1 and fastq_2
  genome: {type: file, optional: true, help: Reference FASTA. Set it together with sheet}
  chunk_size: {type: int, default: 1500, help: Pairs in a chunk. Real data wants millions}

tables:
  lanes:
    file: ${{ params.sheet or simulate.sheet }}
    columns: [patient, sample, status, lane]
    paths: [fastq_1, fastq_2]
  chunks:                           # each `split` task writes its own rows, which gain its key
    file: ${{ split.chunks }}
    columns: [chunk]
    paths: [chunk_1, chunk_2]
  contigs:                          # shares no column with the others, so it multiplies them
    file: ${{ reference.contigs }}
    columns: [contig, length]

steps:
  simulate:
    kind: generator
    when: not params.sheet and not params.genome
    python: simulate.py:simulate
    out: {genome: genome.fa, reads: reads/, sheet: samples.tsv, truth: planted.tsv}

  reference:
    use: fasta.index
    in:
      genome: ${{ params.genome or simulate.genome }}

  index:
    kind: generator
    tools: [bwa]
    out: {folder: bwa/}
    run: |
      mkdir -p ${{ out.folder }}
      bwa index -p ${{ out.folder }}/genome ${{ reference.fasta }}

  split:
    each: [patient, sample, lane]
    use: fastq.split
    in:
      reads: ${{ fastq_1 }}
      mate: ${{ fastq_2? }}
    with:
      size: ${{ params.chunk_size }}
    out:
      folder: {path: parts/, temp: true}

  align:
    each: [patient, sample, lane, chunk]
    tools: [bwa, samtools]
    out:
      bam: {path: chunk.bam, temp: true}
    run: |
      bwa mem -t ${{ task.cpus }} -K 10000000 -R "@RG\tID:${{ sample }}.${{ lane }}\tSM:${{ sample }}" \
        ${{ index.folder }}/genome ${{ chunk_1 }} ${{ chunk_2? }} | samtools sort -o ${{ out.bam }}

  merge:
    each: [patient, sample]
    tools: [samtools]
    out: {bam: sample.bam}
    run: |
      # With any other status, a normal would be passed over in silence.
      [[ "${{ status }}" == [01] ]] || { echo "status must be 0 or 1, not ${{ status }}" >&2; exit 1; }
      samtools merge -c -p -o ${{ out.bam }} -b ${{ align.bam[*] | lines }}
      samtools index -c ${{ out.bam }}

  call:
    each: [patient, sample, contig]
    when: status == '1'
    tools: [bcftools]
    in:
      tumour: ${{ merge.bam }}
      normal: ${{ merge.bam[sample=*, status='0']? }}   # same patient, any sample, if there is one
    out: {bcf: calls.bcf}
    run: |
      keep='QUAL >= 30 && GT[0] = "alt"'
      [[ -z "${{ in.normal? }}" ]] || keep+=' && GT[1] = "RR"'
      printf '%s\t1\t%s\n' ${{ contig }} ${{ length }} > "$TMPDIR/region.tsv"
      bcftools mpileup -Ou -R "$TMPDIR/region.tsv" -f ${{ reference.fasta }} ${{ in.tumour }} ${{ in.normal? }} |
        bcftools call -mv -Ou | bcftools view -i "$keep" -Ob -o ${{ out.bcf }}

  gather:
    each: [patient, sample]
    when: status == '1'
    tools: [bcftools]
    out: {vcf: somatic.vcf.gz, table: variants.tsv}
    run: |
      bcftools concat -Oz -o ${{ out.vcf }} -f ${{ call.bcf[*] | lines }}
      normal=$(bcftools query -l ${{ out.vcf }} | tail -n +2)
      {
        printf 'patient\ttumour\tnormal\tcontig\tposition\tref\talt\n'
        bcftools query -f '%CHROM\t%POS\t%REF\t%ALT\n' ${{ out.vcf }} | while IFS= read -r variant; do
          printf '%s\t%s\t%s\t%s\n' ${{ patient }} ${{ sample }} "$normal" "$variant"
        done
      } > ${{ out.table }}

  cohort:
    kind: non-parallel
    use: table.concat
    in:
      tables: ${{ gather.table[*] }}
    out: {table: variants.tsv}
