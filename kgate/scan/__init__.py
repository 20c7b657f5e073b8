"""The compiled scan: Numba kernels, forward and backward, generated from a cell's step graph.

    step graph -> plan -> formulas and source -> program -> batch -> bridge -> layer

Importing `kgate.scan.layer` loads Numba, so it is done on first use.
"""
