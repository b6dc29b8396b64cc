description: Mark the duplicates of one sample's alignments, draw their coverage, and count genes and transcripts.

params:
  name: sample
  reads: {type: list}
  bam: {type: file, help: "Alignments to the genome, with mates next to each other"}
  transcript_bam: {type: file, optional: true, help: From STAR}
  salmon_index: {type: dir}
  strand: {choices: [forward, reverse, unstranded]}
  paired: {type: bool}
  aligner: {choices: [star_salmon, hisat2]}
  gtf: {type: file}
  transcripts: {type: file}
  genes_of: {type: file, help: Each transcript with its gene}

steps:
  markdup:
    tools: [samtools]
    cpus: 2
    memory: 3G
    out:
      bam: marked.bam
      stats: ${{ params.name }}.stats
      duplicates: {type: float}
    run: |
      samtools fixmate -m -u ${{ params.bam }} - | samtools sort -@ ${{ task.cpus }} -u -T "$TMPDIR/sort" |
        samtools markdup -T "$TMPDIR/markdup" - ${{ out.bam }}
      samtools index ${{ out.bam }}
      samtools stats ${{ out.bam }} > ${{ out.stats }}
      awk -F '\t' '$2 == "reads mapped:" {all = $3} $2 == "reads duplicated:" {marked = $3}
                   END {printf "%.2f\n", all ? 100 * marked / all : 0}' ${{ out.stats }} > ${{ out.duplicates }}

  coverage:
    description: One track or, for a stranded library, one for each strand
    tools: [bedtools, bgzip, tabix]
    memory: 3G
    out: {tracks: {glob: "*.bedgraph.gz"}}
    with: {name: "${{ params.name }}"}
    run: |
      name=${{ with.name }}
      track() {
        file=./${name//\//_}$1.bedgraph.gz
        bedtools genomecov -bg -split -du -ibam ${{ markdup.bam }} "${@:2}" | bgzip > "$file"
        tabix -p bed "$file"
      }
      case ${{ params.strand }} in
        forward) track .plus -strand +; track .minus -strand - ;;
        reverse) track .plus -strand -; track .minus -strand + ;;
        unstranded) track "" ;;
      esac

  salmon: &salmon
    when: params.aligner == 'star_salmon'
    tools: [salmon]
    cpus: 4
    memory: {base: 2G, per_gb: 1G}
    in: {source: "${{ params.transcript_bam }}"}
    with: {args: []}
    out: {transcripts: transcripts.tsv, genes: genes.tsv, folder: "${{ params.name }}/"}
    run: |
      library=$(case ${{ params.strand }} in forward) echo SF ;; reverse) echo SR ;; unstranded) echo U ;; esac)
      files=(${{ in.source }})
      if [[ ${files[0]} == *.bam ]]; then given=(-t ${{ params.transcripts }} -a "${files[0]}")
      elif ${{ params.paired }}; then given=(-i ${{ params.salmon_index }} -1 "${files[0]}" -2 "${files[1]}")
      else given=(-i ${{ params.salmon_index }} -r "${files[0]}")
      fi
      if ${{ params.paired }}; then library=I$library; fi
      salmon --no-version-check quant -p ${{ task.cpus }} -l "$library" -g ${{ params.genes_of }} "${given[@]}" \
        ${{ with.args? }} -o ${{ out.folder }}
      cp ${{ out.folder }}/quant.sf ${{ out.transcripts }}
      { head -n 1; sort; } < ${{ out.folder }}/quant.genes.sf > ${{ out.genes }}

  salmon_reads:
    <<: *salmon
    description: HISAT2 gives no alignments to transcripts, so Salmon maps the reads itself
    when: params.aligner == 'hisat2'
    in: {source: "${{ params.reads }}"}

  featurecounts:
    when: params.aligner == 'hisat2'
    tools: [featureCounts]
    cpus: 2
    memory: 2G
    with: {args: []}
    out: {genes: genes.tsv, summary: counts.summary}
    run: |
      strand=$(case ${{ params.strand }} in forward) echo 1 ;; reverse) echo 2 ;; unstranded) echo 0 ;; esac)
      pairs=$(if ${{ params.paired }}; then echo -p --countReadPairs; fi)
      name=${{ params.name }}
      ln -s ${{ markdup.bam }} "$TMPDIR/${name//\//_}.bam"
      featureCounts -T ${{ task.cpus }} --tmpDir "$TMPDIR" -s "$strand" $pairs ${{ with.args? }} -a ${{ params.gtf }} \
        -o counts "$TMPDIR"/*.bam
      { printf 'Name\tNumReads\n'; tail -n +3 counts | cut -f 1,7 | sort; } > ${{ out.genes }}

outputs:
  bam: ${{ markdup.bam }}
  duplicates: ${{ markdup.duplicates }}
  tracks: ${{ coverage.tracks }}
  genes: ${{ salmon.genes or featurecounts.genes }}
  transcripts: ${{ salmon.transcripts or salmon_reads.transcripts }}
  reports: ["${{ markdup.stats }}", "${{ salmon.folder or salmon_reads.folder }}", "${{ featurecounts.summary? }}"]
