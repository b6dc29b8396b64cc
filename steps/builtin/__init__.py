"""The steps that `use` can name without installing anything."""
