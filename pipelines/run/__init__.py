"""A run's folder, and the exports and scores that it is left with."""
