"""Detection: what is learnt around an event, how events are counted, and how the rule is chosen."""
