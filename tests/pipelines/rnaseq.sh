#!/usr/bin/env bash
# The commands of pipelines/rnaseq with no engine, for unstranded pairs: rnaseq.sh DATA ALIGNER DESEQ2_SCRIPT
set -euo pipefail
data=$1 aligner=$2 gtf=$1/ref/genes.gtf
cp "$data/ref/genome.fa" .
gffread -w transcripts.fa -g genome.fa "$gtf"
gffread --table @id,@geneid "$gtf" > genes_of.tsv
if [[ $aligner == hisat2 ]]; then
    salmon --no-version-check index --keepDuplicates -t transcripts.fa -i salmon
    hisat2-build -q genome.fa genome
    gffread --table @chr,@strand,@exons "$gtf" |
        awk -v OFS='\t' '{ends = split($3, at, /[-,]/); for (n = 2; n < ends; n += 2) print $1, at[n] - 1, at[n + 1] - 1, $2}' |
        sort -u > splices.txt
else
    STAR --runMode genomeGenerate --genomeDir star --genomeFastaFiles genome.fa --sjdbGTFfile "$gtf" --genomeSAindexNbases 9
fi

tail -n +2 "$data/samples.tsv" | while read -r sample condition _ _ first second; do
    echo "$sample" >> samples.txt
    echo "$condition" >> conditions.txt
    fastp -i "$data/$first" -I "$data/$second" -o 1.fq.gz -O 2.fq.gz
    if [[ $aligner == hisat2 ]]; then
        hisat2 -x genome --known-splicesite-infile splices.txt --no-temp-splicesite -1 1.fq.gz -2 2.fq.gz > Aligned.out.bam
        source=(-i salmon -1 1.fq.gz -2 2.fq.gz)
    else
        STAR --genomeDir star --readFilesIn 1.fq.gz 2.fq.gz --readFilesCommand zcat --outSAMtype BAM Unsorted \
            --quantMode TranscriptomeSAM --quantTranscriptomeBan Singleend --outSAMattributes NH HI AS NM MD
        source=(-t transcripts.fa -a Aligned.toTranscriptome.out.bam)
    fi
    samtools fixmate -m -u Aligned.out.bam - | samtools sort -u | samtools markdup - "$sample.bam"
    bedtools genomecov -bg -split -du -ibam "$sample.bam" > "$sample.bedgraph"
    salmon --no-version-check quant -p 1 -l IU -g genes_of.tsv "${source[@]}" -o "$sample"
    { echo -e "Name\t$sample"; tail -n +2 "$sample/quant.sf" | cut -f 1,5; } > "$sample.transcripts"
    if [[ $aligner == hisat2 ]]; then
        featureCounts -p --countReadPairs -a "$gtf" -o counts "$sample.bam"
        tail -n +3 counts | cut -f 1,7
    else
        tail -n +2 "$sample/quant.genes.sf" | cut -f 1,5
    fi | sort | cat <(echo -e "Name\t$sample") - > "$sample.genes"
done
for table in genes transcripts; do
    paste ./*."$table" | cut -f 1,2,4,6,8 > "$table.tsv"
done
Rscript --vanilla "$3" genes.tsv samples.txt conditions.txt deseq2 ""
