"""Training a detector: streams that are composed afresh for each batch, with its own mistakes."""
