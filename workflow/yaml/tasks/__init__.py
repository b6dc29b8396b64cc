"""From a declared step and the tables to its tasks, each with its values.

Start at `plan.py`. It has `expansion.py` find each step's tasks, and `binding.py` give each task its values.
"""
