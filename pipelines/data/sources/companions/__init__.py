"""Files that belong to other files: listings, labels, descriptions and the other sensors."""
