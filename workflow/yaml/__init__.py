"""The YAML front end: from a pipeline file and its sample sheets to steps and tasks.

Start at `pipeline.py`. It has `loading/` read the files into a `Declaration`, which `tasks/` expands.
"""
