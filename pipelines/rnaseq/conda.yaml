# Pinned software. Add `--profile conda.yaml` to any other profile.
steps:
  annotation: {conda: [bioconda::gffread=0.12.7]}
  qc.fastqc: {conda: [bioconda::fastqc=0.11.9]}
  qc.trim: {conda: [bioconda::fastp=0.23.2]}
  "*.salmon*": &salmon {conda: [bioconda::salmon=1.10.1]}
  align.strand: *salmon
  align.star*: {conda: [bioconda::star=2.7.10b, samtools=1.16.1]}
  align.hisat2*: {conda: [bioconda::hisat2=2.2.1, gffread=0.12.7, samtools=1.16.1]}
  measure.markdup: {conda: [bioconda::samtools=1.16.1]}
  measure.coverage: {conda: [bioconda::bedtools=2.30.0, htslib=1.16]}
  measure.featurecounts: {conda: [bioconda::subread=2.0.3]}
  deseq2: {conda: [bioconda::bioconductor-deseq2=1.38]}
  multiqc: {conda: [bioconda::multiqc=1.14, python=3.11]}
