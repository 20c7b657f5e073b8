"""Functions, division and norms in a form that keeps its precision in 16 bits."""
