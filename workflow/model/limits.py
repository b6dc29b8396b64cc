"""Sizes past which wf refuses, quickly, rather than exhaust a shared login node."""

YAML_BYTES = 4 * 2**20
YAML_DEPTH = 40
# Counted with every alias expanded.
YAML_NODES = 500_000
YAML_EXPANDED_BYTES = 64 * 2**20
# Parentheses and `not` in a `when`; `use` files and pipelines that call others; in, with and out that name each other.
NESTING = 40
# Calls of sub-pipelines, counting those that they make.
CALLS = 1000
TASKS = 2_000_000
JOINED_ROWS = 5_000_000
# One value of one task, with every name in it put in and every filter applied.
VALUE_PIECES = 500_000
VALUE_DEPTH = 100
VALUE_BYTES = 256 * 2**20
# The pieces of a step's values, times its tasks.
STEP_PIECES = 200_000_000
# The text and lists that are put together for all tasks, not counting the first TASK_BYTES of each.
BUILT_BYTES = 2**30
TASK_BYTES = 2048
