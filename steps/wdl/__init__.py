"""The part of WDL that runs where a task does: its functions on files, and its output section. It needs miniwdl."""
