#!/usr/bin/env bash
# The commands of pipelines/variants with no engine, with a contig as each interval: variants.sh DATA TUMOUR NORMAL
set -euo pipefail
data=$1 tumour=$2 normal=$3
cp "$data/ref/genome.fa" .
samtools faidx genome.fa
bwa index genome.fa
tail -n +2 "$data/samples.tsv" | while read -r sample _ lane _ first second; do
    fastp -i "$data/$first" -I "$data/$second" -o 1.fq.gz -O 2.fq.gz
    bwa mem -K 10000000 -Y -R "@RG\tID:$sample.$lane\tSM:$sample\tLB:$sample\tPL:ILLUMINA" genome.fa 1.fq.gz 2.fq.gz |
        samtools fixmate -m -u - - | samtools sort -o "$sample.$lane.bam"
done
samples=$(tail -n +2 "$data/samples.tsv" | cut -f 1 | uniq)
for sample in $samples; do
    samtools merge -u -c -p -o - "$sample".*.bam | samtools markdup - "$sample.bam"
    samtools index "$sample.bam"
    mosdepth --no-per-base "$sample" "$sample.bam"
    awk -v sample="$sample" '$1 == "total" {print sample "\t" $4}' "$sample.mosdepth.summary.txt" >> depths.tsv
done

call() {
    local table=$1 caller=$2 options=$3 keep=$4 parts=()
    shift 4
    while read -r contig length _; do
        printf '%s\t0\t%s\n' "$contig" "$length" > region.bed
        if [[ $caller == bcftools ]]; then
            bcftools mpileup -Ou -a AD,DP -R region.bed -f genome.fa "${@/%/.bam}" | bcftools call -mv
        else
            freebayes $options -t region.bed -f genome.fa "${@/%/.bam}"
        fi > "$contig.vcf"
        parts+=("$contig.vcf")
    done < genome.fa.fai
    { printf 'CHROM\tPOS\tREF\tALT'; printf '\t%s' "$@"; echo; } > "$table"
    bcftools concat "${parts[@]}" | bcftools view -s "$(IFS=,; echo "$*")" | bcftools norm -m -any -f genome.fa |
        bcftools sort | bcftools norm -d exact | bcftools view -i "$keep" |
        bcftools query -f '%CHROM\t%POS\t%REF\t%ALT[\t%GT:%AD]\n' >> "$table"
}
mkdir germline somatic
for caller in bcftools freebayes; do
    call "germline/$caller.tsv" "$caller" "" 'QUAL >= 20' $(grep -v -x "$tumour" <<< "$samples")
    call "somatic/$tumour.$caller.tsv" "$caller" "--pooled-continuous --min-alternate-fraction 0.03" \
        'FMT/AD[0:1] >= 3 && FMT/AD[0:1] >= 0.05 * FMT/DP[0] && FMT/AD[1:1] <= 1 && FMT/DP[1] >= 8' "$tumour" "$normal"
done
