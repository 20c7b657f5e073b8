"""From any Keras model to a functional one with one input `x` and one output `y`."""
