name: variants
description: Germline variants, genotyped jointly, and the somatic variants of tumours that have a normal.

params:
  sheet: {type: file, help: "Columns sample, lane and fastq_1; and if you have them fastq_2, patient and status"}
  genome: {type: file, help: "Reference FASTA, plain or gzipped"}
  callers: {type: list, default: [bcftools, freebayes], choices: [bcftools, freebayes]}
  regions: {type: file, optional: true, help: "BED of the regions to call in. Default: the whole genome"}
  interval_size: {type: int, default: 50000000, help: Bases for one task of a caller}

tables:
  lanes:
    file: ${{ params.sheet }}
    columns: [sample, lane, fastq_1]
    optional: [fastq_2, patient, status]
    paths: [fastq_1, fastq_2]
    unique: [[sample, lane], fastq_1, fastq_2]
    choices: {status: [0, 1]}       # 1 is a tumour
  callers:
    values: {caller: "${{ params.callers }}"}

steps:
  genome:
    use: fasta.index
    in: {genome: "${{ params.genome }}"}

  index:
    tools: [bwa]
    labels: [big]
    memory: {base: 1G, per_gb: 2G}
    out: {files: [genome.amb, genome.ann, genome.bwt, genome.pac, genome.sa]}
    run: bwa index -p genome ${{ genome.fasta }}

  intervals:
    python: intervals.py:cut
    in: {contigs: "${{ genome.contigs }}", regions: "${{ params.regions? }}"}
    with: {size: "${{ params.interval_size }}"}
    out: {sheet: intervals.tsv, beds: beds/, whole: regions.bed}

  qc:
    pipeline: ../lib/qc.yaml
    each: [sample, lane]
    on_failure: skip
    with:
      reads: ${{ fastq_1 }}
      mates: ${{ fastq_2? }}
      name: ${{ sample }}-${{ lane }}

  align:
    each: [sample, lane]
    on_failure: skip
    tools: [bwa, samtools]
    labels: [big]
    cpus: 8
    memory: {base: 2G, per_gb: 1G}
    with: {args: []}
    out: {bam: {path: lane.bam, temp: true}}
    run: |
      index=(${{ index.files }})
      bwa mem -t ${{ task.cpus }} -K 10000000 -Y ${{ with.args? }} \
        -R "@RG\tID:${{ sample }}.${{ lane }}\tSM:${{ sample }}\tLB:${{ sample }}\tPL:ILLUMINA" "${index[0]%.amb}" ${{ qc.reads }} |
        samtools fixmate -m -u - - | samtools sort -T "$TMPDIR/sort" -o ${{ out.bam }}

  markdup:
    each: [sample]
    on_failure: skip
    tools: [samtools]
    memory: 2G
    with: {lanes: "${{ lane[*] }}", aligned: "${{ align.lane[*] }}"}
    out: {bam: marked.bam, stats: "${{ sample }}.stats"}
    run: |
      # A sample that has lost a lane is not called from the rest.
      diff <(printf '%s\n' ${{ with.lanes }}) <(printf '%s\n' ${{ with.aligned }}) >&2 || { echo "a lane is missing" >&2; exit 1; }
      samtools merge -u -c -p -o - -b ${{ align.bam[*] | lines }} | samtools markdup -T "$TMPDIR/markdup" - ${{ out.bam }}
      samtools index ${{ out.bam }}
      samtools stats ${{ out.bam }} > ${{ out.stats }}

  coverage:
    each: [sample]
    tools: [mosdepth]
    memory: 2G
    out: {reports: {glob: "*.mosdepth.*.txt"}, table: coverage.tsv}
    run: |
      name=${{ sample }}; name=./${name//\//_}
      mosdepth --no-per-base --by ${{ intervals.whole }} --thresholds 1,10,30 "$name" ${{ markdup.bam }}
      mean=$(awk '$1 == "total_region" {print $4}' "$name.mosdepth.summary.txt")
      gzip -dc "$name.thresholds.bed.gz" | awk -v mean="${mean:-0}" '
        NR > 1 {all += $3 - $2; for (at = 5; at <= 7; at++) sum[at] += $at}
        END {printf "mean_depth\tpercent_1x\tpercent_10x\tpercent_30x\n%s\t%.2f\t%.2f\t%.2f\n",
             mean, 100 * sum[5] / all, 100 * sum[6] / all, 100 * sum[7] / all}' > ${{ out.table }}

  depths:
    use: table.concat
    in: {tables: "${{ coverage.table[*] }}"}
    with: {labels: "${{ coverage.sample[*] }}"}

  germline:
    pipeline: steps/call.yaml
    each: [caller]
    when: status != '1'
    with:
      caller: ${{ caller }}
      name: germline.${{ caller }}
      bams: ${{ markdup.bam[*] }}
      samples: ${{ markdup.sample[*] }}
      genome: ${{ genome.fasta }}
      intervals: ${{ intervals.sheet }}

  somatic:
    pipeline: steps/call.yaml
    each: [sample, caller]
    when: status == '1'
    with:
      caller: ${{ caller }}
      name: ${{ sample }}.${{ caller }}
      is_somatic: true
      bams: ["${{ markdup.bam }}", "${{ markdup.bam[sample=*, patient=patient, status='0'] }}"]
      samples: ["${{ sample }}", "${{ markdup.sample[sample=*, patient=patient, status='0'] }}"]
      genome: ${{ genome.fasta }}
      intervals: ${{ intervals.sheet }}

  multiqc:
    use: ../lib/multiqc.yaml
    in:
      logs:
        - ${{ qc.reports[*] }}
        - ${{ markdup.stats[*] }}
        - ${{ coverage.reports[*] }}
        - ${{ germline.stats[*]? }}
        - ${{ somatic.stats[*]? }}

publish:
  multiqc.html: ${{ multiqc.html }}
  coverage.tsv: ${{ depths.table }}
  fastqc/: ${{ qc.pages[*] }}
  bams/${{ sample }}.bam: ${{ markdup.bam }}
  germline/${{ caller }}.vcf.gz: ${{ germline.vcf }}
  germline/${{ caller }}.tsv: ${{ germline.table }}
  somatic/${{ sample }}.${{ caller }}.vcf.gz: ${{ somatic.vcf }}
  somatic/${{ sample }}.${{ caller }}.tsv: ${{ somatic.table }}
