description: Put tables one below the other, matching columns by name
python: steps.builtin.table:concat
in:
  tables:
with:
  labels: ${{ none? }}
  label_column: sample
out:
  table: table.tsv
