"""Layers for forecasts: what a series has done so far, and weights that its columns share."""

from kgate.forecasting.columns import Pick, SharedDense
from kgate.forecasting.history import History

__all__ = ["History", "Pick", "SharedDense"]
