"""What surrounds a model on a platform: the code that runs it, and a self-test."""
