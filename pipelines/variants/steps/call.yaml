description: Call some samples together with one caller, interval by interval.

params:
  caller: {choices: [bcftools, freebayes]}
  name: calls
  bams: {type: list}
  samples: {type: list, help: "Their names, in the order that the VCF is to have"}
  is_somatic: {type: bool, default: false, help: "The samples are a tumour and its normal, and only what differs is kept"}
  genome: {type: file}
  intervals: {type: file, help: "A sheet of `interval` and `bed`"}

tables:
  intervals: {file: "${{ params.intervals }}", columns: [interval], paths: [bed]}

steps:
  bcftools:
    each: [interval]
    when: params.caller == 'bcftools'
    tools: [bcftools]
    memory: 2G
    in: {bams: "${{ params.bams }}"}
    with: {args: []}
    out: {bcf: calls.bcf}
    run: |
      bcftools mpileup -Ou -a AD,DP ${{ with.args? }} -R ${{ bed }} -f ${{ params.genome }} -b ${{ in.bams | lines }} |
        bcftools call -mv -Ob -o ${{ out.bcf }}

  freebayes:
    each: [interval]
    when: params.caller == 'freebayes'
    tools: [freebayes, bcftools]
    memory: 3G
    in: {bams: "${{ params.bams }}"}
    with: {args: []}
    out: {bcf: calls.bcf}
    run: |
      pooled=$(if ${{ params.is_somatic }}; then echo --pooled-continuous --min-alternate-fraction 0.03; fi)
      freebayes $pooled ${{ with.args? }} -t ${{ bed }} -f ${{ params.genome }} -L ${{ in.bams | lines }} |
        bcftools view -Ob -o ${{ out.bcf }}

  gather:
    tools: [bcftools]
    memory: 2G
    with:
      germline_filter: QUAL >= 20
      # The tumour is sample 0. It has the allele in 3 reads and 5%, and the normal in at most 1 of 8 or more.
      somatic_filter: FMT/AD[0:1] >= 3 && FMT/AD[0:1] >= 0.05 * FMT/DP[0] && FMT/AD[1:1] <= 1 && FMT/DP[1] >= 8
    out: {vcf: calls.vcf.gz, table: calls.tsv, stats: "${{ params.name }}.bcftools_stats.txt"}
    run: |
      if ${{ params.is_somatic }}; then keep=${{ with.somatic_filter }}; else keep=${{ with.germline_filter }}; fi
      bcftools concat -Ou -f ${{ bcftools.bcf[*] or freebayes.bcf[*] | lines }} |
        bcftools view -Ou -S ${{ params.samples | lines }} |
        bcftools norm -Ou -m -any -f ${{ params.genome }} | bcftools sort -Ou -T "$TMPDIR/sort" | bcftools norm -Ou -d exact |
        bcftools view -i "$keep" -Oz -o ${{ out.vcf }}
      bcftools index -t ${{ out.vcf }}
      name=${{ params.name }}
      ln -s "$PWD"/${{ out.vcf }} "$TMPDIR/${name//\//_}.vcf.gz"
      bcftools stats "$TMPDIR"/*.vcf.gz > ${{ out.stats }}
      {
        printf 'CHROM\tPOS\tREF\tALT'; printf '\t%s' ${{ params.samples }}; echo
        bcftools query -f '%CHROM\t%POS\t%REF\t%ALT[\t%GT:%AD]\n' ${{ out.vcf }}
      } > ${{ out.table }}

outputs: {vcf: "${{ gather.vcf }}", table: "${{ gather.table }}", stats: "${{ gather.stats }}"}
