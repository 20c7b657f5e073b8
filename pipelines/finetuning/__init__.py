"""--init_from: going on from a run or a model file. Its flags, its data, and its model."""
