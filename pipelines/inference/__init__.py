"""Running a trained model, or one of its files, on data."""
