# Usage: deseq2.R COUNTS LIST_OF_SAMPLES LIST_OF_THEIR_CONDITIONS FOLDER CONTROL
# Writes normalised counts and a PCA of the samples, and compares each condition with the control.
suppressPackageStartupMessages(library(DESeq2))
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[4]
write_tsv <- function(table, first, name) {
  table <- data.frame(rownames(table), signif(as.data.frame(table), 6), check.names = FALSE)
  names(table)[1] <- first
  write.table(table, file.path(folder, name), sep = "\t", quote = FALSE, row.names = FALSE)
}

table <- read.delim(arguments[1], colClasses = "character", check.names = FALSE, na.strings = NULL)
counts <- round(do.call(cbind, lapply(table[-1], as.numeric)))
rownames(counts) <- table[[1]]
listed <- readLines(arguments[3])
conditions <- unique(listed)
control <- if (arguments[5] != "") arguments[5] else conditions[1]
if (!is.na(control) && !control %in% conditions) stop("no sample has the condition ", control, call. = FALSE)
if (anyDuplicated(unique(cbind(readLines(arguments[2]), listed))[, 1])) stop("a sample has two conditions", call. = FALSE)
condition <- listed[match(colnames(counts), readLines(arguments[2]))]
dir.create(folder)

normalised <- t(t(counts) / estimateSizeFactorsForMatrix(counts, type = "poscounts"))
write_tsv(normalised, "gene", "normalised.tsv")
if (ncol(counts) > 1) {
  components <- prcomp(t(log2(normalised + 1)), rank. = min(2, ncol(counts) - 1))
  write_tsv(components$x, "sample", "pca.tsv")
}

present <- intersect(conditions, condition)
if (length(present) < 2 || !control %in% present || ncol(counts) <= length(present)) {
  writeLines(
    "Nothing was compared: that takes the control, another condition, and a replicate among the samples that were kept.",
    file.path(folder, "NOT_COMPARED.txt")
  )
} else {
  # Numbered, since R would rewrite names that are not identifiers.
  groups <- data.frame(group = factor(paste0("g", match(condition, present))))
  fit <- DESeq(DESeqDataSetFromMatrix(counts, groups, ~group), sfType = "poscounts", quiet = TRUE)
  for (other in setdiff(present, control)) {
    found <- results(fit, contrast = c("group", paste0("g", match(c(other, control), present))))
    write_tsv(found, "gene", paste0(URLencode(other, reserved = TRUE), "_vs_", URLencode(control, reserved = TRUE), ".tsv"))
  }
}
