"""Folding: values kept as affine forms, so that constants vanish into weights."""
