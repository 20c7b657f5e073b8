"""Writing and running .tflite files."""
