"""Running a pipeline. Start at run.py for the loop, graph.py for what is ready, and apply.py for what is done."""
