# The object `snakemake` that an R wrapper reads.
methods::setClass("Snakemake", slots = c(
  input = "list", output = "list", params = "list", log = "list", wildcards = "list", resources = "list",
  config = "list", threads = "numeric", rule = "character", scriptdir = "character", source = "function"
))

# Each item is there by its position, and again by its name unless that starts with an underscore.
.wf_items <- function(named, flatten) {
  named <- as.list(named)
  placed <- if (flatten) as.list(unlist(named, use.names = FALSE)) else unname(named)
  c(placed, named[!startsWith(as.character(names(named)), "_")])
}

.wf_snakemake <- function(call) {
  methods::new(
    "Snakemake",
    input = .wf_items(call$input, TRUE), output = .wf_items(call$output, TRUE), log = .wf_items(call$log, TRUE),
    params = .wf_items(call$params, FALSE), wildcards = .wf_items(call$wildcards, FALSE),
    resources = .wf_items(c(call$resources, list(tmpdir = Sys.getenv("TMPDIR"))), FALSE),
    config = list(), threads = call$threads, rule = call$rule, scriptdir = call$scriptdir,
    source = function(file) base::source(file.path(call$scriptdir, file))
  )
}
