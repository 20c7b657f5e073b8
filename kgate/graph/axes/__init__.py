"""Values of several axes. A node holds one flat, row by row, so only its readers know the axes."""
