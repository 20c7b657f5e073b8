"""What a forecast takes from its training data: lags, a season, like columns, a linear path."""
