"""The grammar of a pipeline file: YAML with positions, its keys, params, placeholders and `when`."""
