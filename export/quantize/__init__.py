"""From a step graph and data to an integer graph."""
