# Pinned software. Add `--profile conda.yaml` to any other profile.
steps:
  qc.fastqc: {conda: [bioconda::fastqc=0.11.9]}
  qc.trim: {conda: [bioconda::fastp=0.23.2]}
  index: &bwa {conda: [bioconda::bwa=0.7.17, samtools=1.16.1]}
  align: *bwa
  markdup: *bwa
  coverage: {conda: [bioconda::mosdepth=0.3.3]}
  "*.bcftools": &bcftools {conda: [bioconda::bcftools=1.16]}
  "*.gather": *bcftools
  "*.freebayes": {conda: [bioconda::freebayes=1.3.6, bcftools=1.16]}
  multiqc: {conda: [bioconda::multiqc=1.14, python=3.11]}
