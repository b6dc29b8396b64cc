"""What a Snakemake wrapper expects of Snakemake. It runs in the wrapper's own software, so it needs nothing installed."""
