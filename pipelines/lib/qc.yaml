name: qc
description: Join, check, profile and trim the reads of one sample or lane.

params:
  reads: {type: list, help: FASTQ files}
  mates: {type: list, default: [], help: "Their mates, in the same order. None for single-end reads"}
  name: {default: sample, help: What reports call it}

steps:
  # It fails on a truncated file and on mates that are out of step, where fastp exits 0.
  merge:
    use: fastq.merge
    in:
      reads: ${{ params.reads }}
      mate: ${{ params.mates? }}
    out:
      r1: {path: "${{ params.name }}_1.fastq.gz", temp: true}
      r2: {path: "${{ params.name }}_2.fastq.gz", temp: true}

  fastqc:
    tools: [fastqc]
    memory: 1G
    out:
      data: {glob: "*_fastqc.zip"}
      pages: {glob: "*_fastqc.html"}
    run: fastqc --quiet --dir "$TMPDIR" --outdir . ${{ merge.r1 }} ${{ merge.r2? }}

  trim:
    tools: [fastp]
    cpus: 2
    memory: 2G
    with: {args: []}
    out:
      reads: {glob: "trimmed_?.fastq.gz", temp: true}
      json: ${{ params.name }}.fastp.json
      raw: {type: int}
      kept: {type: int}
    run: |
      mate="${{ merge.r2? }}"
      fastp -w ${{ task.cpus }} ${{ with.args? }} -i ${{ merge.r1 }} -o trimmed_1.fastq.gz \
        ${mate:+-I "$mate" -O trimmed_2.fastq.gz} -j ${{ out.json }} -h "$TMPDIR/fastp.html"
      count() { gzip -dc "$1" | awk 'END {print NR / 4}' OFMT=%.0f; }
      count ${{ merge.r1 }} > ${{ out.raw }}
      count trimmed_1.fastq.gz > ${{ out.kept }}

outputs:
  reads: ${{ trim.reads }}            # one file, or two
  raw: ${{ trim.raw }}                # reads or pairs, before and after trimming
  kept: ${{ trim.kept }}
  pages: ${{ fastqc.pages }}
  reports: ["${{ fastqc.data }}", "${{ trim.json }}"]
