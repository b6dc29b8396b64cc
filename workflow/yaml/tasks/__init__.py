"""From a declared step and the tables to its tasks, each with its values."""
