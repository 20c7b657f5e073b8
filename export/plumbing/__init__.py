"""Errors, console output, flags and whole-file writes, for `export` and `pipelines` alike."""
