"""From a file to a Keras model, and to what is known of it."""
