"""Judging a file against Keras, finding the cause of an error, and mending it."""
