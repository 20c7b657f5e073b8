"""The instructions of a step beyond the basic ones, and how each is made from a node."""
