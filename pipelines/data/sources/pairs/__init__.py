"""Sources with their targets: two columns of text, or a pronouncing dictionary."""
