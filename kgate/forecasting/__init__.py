"""Layers for forecasts: what a series has done so far, and weights that its columns share."""

from kgate.forecasting.columns import Select, SharedDense
from kgate.forecasting.history import History

__all__ = ["History", "Select", "SharedDense"]
