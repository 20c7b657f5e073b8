"""The commands `train`, `evaluate` and `predict`, and the stages that they are made of."""
