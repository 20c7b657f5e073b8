"""Transcription: the task, its loss, and how its outputs become text."""
