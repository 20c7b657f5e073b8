"""The bounds within which a classifier's inputs are known, taken from its training data alone.

`pieces` cuts the data up, and `peaks` finds the most that each statistic of the rule reaches in a
piece. `bounds` lie beyond the peaks of every class, by as far as held-out recordings stray.
`silences` are what an anomaly alarm holds its sensors to.
"""
