"""From lessons to trained weights: `fit.fit` drives the rest."""
