"""The data of a detector: where the event is in a clip, what surrounds it, and streams of both."""
