"""Sizes past which wf refuses, quickly, rather than exhaust a shared login node."""

YAML_BYTES = 4 * 2**20
YAML_DEPTH = 40
# Counted with every alias expanded.
YAML_NODES = 500_000
YAML_EXPANDED_BYTES = 64 * 2**20
# Parentheses and `not` in a `when`; `use` files that use others; in, with and out that name each other.
NESTING = 40
TASKS = 2_000_000
JOINED_ROWS = 5_000_000
