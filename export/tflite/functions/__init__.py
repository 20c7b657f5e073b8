"""Functions, extremes, sums, norms and quotients, from ops that old runtimes have."""
