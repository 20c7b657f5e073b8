"""From recordings to model inputs, with what was fitted on the training part."""
