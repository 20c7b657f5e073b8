"""Virtual sensors: the task, and what its defaults take from the labels."""
