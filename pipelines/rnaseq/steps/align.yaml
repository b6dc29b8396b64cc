description: Infer the strandedness of one sample's reads, and align them.

params:
  name: sample
  reads: {type: list, help: One FASTQ file or two}
  strandedness: {default: auto, choices: [auto, forward, reverse, unstranded]}
  aligner: {default: star_salmon, choices: [star_salmon, hisat2]}
  genome: {type: file}
  gtf: {type: file}
  transcripts: {type: file}

steps:
  salmon_index:
    tools: [salmon]
    cpus: 4
    memory: {base: 2G, per_gb: 16G}
    out: {folder: index/}
    run: salmon --no-version-check index -p ${{ task.cpus }} --keepDuplicates -t ${{ params.transcripts }} -i ${{ out.folder }}

  strand:
    description: Which strand the first reads come from, by a million of them
    tools: [salmon]
    memory: {base: 2G, per_gb: 1G}
    in: {reads: "${{ params.reads }}"}
    out: {inferred: {type: text}, used: {type: text}, paired: {type: bool}}
    run: |
      files=()
      for file in ${{ in.reads }}; do
        files+=("$TMPDIR/${#files[@]}.fastq")
        head -n 4000000 <(gzip -dcf "$file") > "${files[-1]}"
      done
      if (( ${#files[@]} == 2 )); then
        echo true > ${{ out.paired }}; given=(-l IU -1 "${files[0]}" -2 "${files[1]}")
      else
        echo false > ${{ out.paired }}; given=(-l U -r "${files[0]}")
      fi
      salmon --no-version-check quant -p ${{ task.cpus }} -i ${{ salmon_index.folder }} "${given[@]}" \
        --minAssignedFrags 1 --skipQuant --writeMappings="$TMPDIR/mapped.sam" -o "$TMPDIR/out"
      # Of the primary alignments of first reads, those with flag 16 are antisense.
      awk '!/^@/ && int($2 / 4) % 2 + int($2 / 128) % 2 + int($2 / 256) % 2 == 0 {all++; anti += int($2 / 16) % 2}
           END {share = all ? anti / all : 0.5; print (share >= 0.8 ? "reverse" : share <= 0.2 ? "forward" : "unstranded")}' \
        "$TMPDIR/mapped.sam" > ${{ out.inferred }}
      if [[ ${{ params.strandedness }} == auto ]]; then cat ${{ out.inferred }}; else echo ${{ params.strandedness }}; fi > ${{ out.used }}

  star_index:
    when: params.aligner == 'star_salmon'
    tools: [STAR]
    labels: [big]
    cpus: 8
    memory: {base: 2G, per_gb: 10G}
    out: {folder: index/}
    run: |
      # STAR's manual has a small genome take a smaller pre-index.
      bases=$(wc -c < ${{ params.genome }} | awk '{n = int(log($1) / log(2) / 2 - 1); print (n < 14 ? n : 14)}')
      STAR --runMode genomeGenerate --runThreadN ${{ task.cpus }} --genomeDir ${{ out.folder }} --outTmpDir "$TMPDIR/star" \
        --genomeFastaFiles ${{ params.genome }} --sjdbGTFfile ${{ params.gtf }} --genomeSAindexNbases "$bases"
      mv ${{ out.folder }}/Log.out .

  star:
    when: params.aligner == 'star_salmon'
    tools: [STAR, samtools]
    labels: [big]
    cpus: 8
    memory: {base: 3G, per_gb: 1G}
    in: {reads: "${{ params.reads }}"}
    with: {args: []}
    out:
      bam: {path: Aligned.out.bam, temp: true}
      transcript_bam: {path: Aligned.toTranscriptome.out.bam, temp: true}
      log: ${{ params.name }}.Log.final.out
      mapped: {type: float}
    run: |
      # STAR hands its inputs' paths to a shell, and splits them at commas.
      ln -s ${{ in.reads }} "$TMPDIR"
      STAR --runThreadN ${{ task.cpus }} --genomeDir ${{ star_index.folder }} --outTmpDir "$TMPDIR/star" \
        --readFilesIn "$TMPDIR"/*.gz --readFilesCommand zcat --outSAMtype BAM Unsorted \
        --quantMode TranscriptomeSAM --quantTranscriptomeBan Singleend --outSAMattributes NH HI AS NM MD ${{ with.args? }}
      mv Log.final.out ${{ out.log }}
      awk -F '\t' '/Uniquely mapped reads %|% of reads mapped to multiple loci/ {sum += $2} END {printf "%.2f\n", sum}' \
        ${{ out.log }} > ${{ out.mapped }}

  hisat2_index:
    when: params.aligner == 'hisat2'
    tools: [hisat2-build, gffread]
    labels: [big]
    cpus: 8
    memory: {base: 1G, per_gb: 3G}
    out: {files: {glob: "genome.*.ht2*"}, splices: splices.txt}
    run: |
      ln -s ${{ params.genome }} "$TMPDIR/genome.fa"
      hisat2-build -q -p ${{ task.cpus }} "$TMPDIR/genome.fa" genome
      # The last base before each intron and the first after it, counted from 0.
      gffread --table @chr,@strand,@exons ${{ params.gtf }} |
        awk -v OFS='\t' '{ends = split($3, at, /[-,]/); for (n = 2; n < ends; n += 2) print $1, at[n] - 1, at[n + 1] - 1, $2}' |
        sort -u > ${{ out.splices }}

  hisat2:
    when: params.aligner == 'hisat2'
    tools: [hisat2, samtools]
    cpus: 8
    memory: {base: 2G, per_gb: 1G}
    in: {reads: "${{ params.reads }}"}
    with: {args: []}
    out:
      bam: {path: aligned.bam, temp: true}
      log: ${{ params.name }}.hisat2.txt
      mapped: {type: float}
    run: |
      # So does hisat2.
      ln -s ${{ in.reads }} ${{ hisat2_index.files }} ${{ hisat2_index.splices }} "$TMPDIR"
      files=("$TMPDIR"/*.gz)
      if ${{ strand.paired }}; then given=(-1 "${files[0]}" -2 "${files[1]}") sense=FR anti=RF; else given=(-U "${files[0]}") sense=F anti=R; fi
      case ${{ strand.used }} in
        forward) given+=(--rna-strandness $sense) ;;
        reverse) given+=(--rna-strandness $anti) ;;
      esac
      hisat2 -p ${{ task.cpus }} --reorder -x "$TMPDIR/genome" --known-splicesite-infile "$TMPDIR/splices.txt" --no-temp-splicesite \
        --new-summary --summary-file "$TMPDIR/summary" ${{ with.args? }} "${given[@]}" | samtools view -o ${{ out.bam }}
      cp "$TMPDIR/summary" ${{ out.log }}
      awk '/Overall alignment rate/ {print $NF + 0}' ${{ out.log }} > ${{ out.mapped }}

outputs:
  bam: ${{ star.bam or hisat2.bam }}
  transcript_bam: ${{ star.transcript_bam }}
  mapped: ${{ star.mapped or hisat2.mapped }}
  reports: ${{ star.log or hisat2.log }}
  inferred: ${{ strand.inferred }}
  strand: ${{ strand.used }}
  paired: ${{ strand.paired }}
  salmon_index: ${{ salmon_index.folder }}
