"""Text from a model that was trained with CTC: `greedy`, or `beam` with its `lexicon`."""
