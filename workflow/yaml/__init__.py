"""The YAML front end: from a pipeline file and its sample sheets to steps and tasks."""
