"""From a path to encoded, split examples.

`sources` (helped by `tables`) read `recordings`. Then come `labels`, `splitting` and `encoding`,
which give `examples` and their `summary`. `loading` runs these stages on a whole data set, and
`streaming` on steps as they arrive.

This module imports no library, so that flags can be checked at once.
"""

import os

# Arrow's own allocator reserves a gigabyte at once, which counts against a cap such as `ulimit -d`.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
