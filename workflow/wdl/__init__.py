"""The WDL front end, on miniwdl's parser and evaluator. Start at `task.py`, which runs one task, and then `frontend.py`."""
