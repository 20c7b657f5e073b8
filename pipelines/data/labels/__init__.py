"""From the labels in the files to the targets of a task. `spec.LabelSpec` is what a task states."""
