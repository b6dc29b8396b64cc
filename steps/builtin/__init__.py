"""The steps that `use` can name without installing anything. Each YAML file declares one, and names its function."""
