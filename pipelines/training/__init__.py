"""From examples to trained weights: `fit.fit` drives the rest."""
