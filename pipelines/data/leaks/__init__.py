"""What would let a model score well without learning: found from the data, not from names."""
