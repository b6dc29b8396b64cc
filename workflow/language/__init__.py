"""Reading a pipeline: YAML with positions, the model, placeholders, and sheets."""
