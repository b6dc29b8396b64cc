description: Put one column of each table side by side, matching rows by id
python: steps.builtin.table:matrix
in:
  tables:
with:
  labels:
  id_column:
  value_column:
  fill: ${{ none? }}
out:
  table: matrix.tsv
