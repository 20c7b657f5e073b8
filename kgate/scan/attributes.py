"""Running a cell's Python without leaving a mark on the cell."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from kgate.graph import UnsupportedOp

# What Keras notes about a call on any layer.
_BOOKKEEPING = frozenset(vars(keras.layers.Layer(name="plain"))) | {"_build_shapes_dict"}


@contextmanager
def unchanged(layers: Iterable[keras.layers.Layer]) -> Iterator[None]:
    """Undoes what the code within does to the attributes of `layers`.

    Raises:
        UnsupportedOp: if there was anything to undo, since a loop would do it at every step.
    """
    saved = [(vars(layer), _own(vars(layer))) for layer in layers]
    contents = [
        (name, value, _contents(value))
        for _, own in saved
        for name, value in own.items()
        if isinstance(value, (list, dict, np.ndarray))
    ]
    changed = []
    try:
        yield
    finally:
        for attributes, own in saved:
            for name in own.keys() | _own(attributes).keys():
                if name not in own:
                    changed += [name] * (attributes.pop(name, None) is not None)
                elif attributes.get(name) is not own[name]:
                    attributes[name] = own[name]
                    changed.append(name)
        changed += [name for name, value, before in contents if _restore(value, before)]
    if changed:
        raise UnsupportedOp("Python", f"that sets `{min(changed)}` at each step")


def _own(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in _BOOKKEEPING}


def _contents(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    return dict(value) if isinstance(value, dict) else list(value)


def _restore(value: Any, before: Any) -> bool:
    """Gives a container its earlier contents, and says whether it had others."""
    if isinstance(value, np.ndarray):
        same = value.tobytes() == before.tobytes()
    elif isinstance(value, dict):
        same = value.keys() == before.keys() and all(value[k] is before[k] for k in before)
    else:
        same = list(map(id, value)) == list(map(id, before))
    if not same and isinstance(value, dict):
        value.clear()
        value.update(before)
    elif not same:
        value[:] = before
    return not same
