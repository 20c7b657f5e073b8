"""Which loop runs a recurrent layer: the compiled scan, or Keras's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

Name = Literal["compiled", "keras", "cudnn"]

requested: ContextVar[str | None] = ContextVar("requested", default=None)


@dataclass(frozen=True)
class Path:
    """The loop that a layer ran, and why."""

    name: Name
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


@contextmanager
def scan_path(name: Literal["compiled", "keras"]) -> Iterator[None]:
    """Chooses the loop of the layers that this thread calls or traces within.

    `"keras"` forces Keras's loop. `"compiled"` asks for the compiled scan also where kgate would
    not choose it by itself: beside a GPU, or in a `tf.function` that will not be saved.
    """
    if name not in ("compiled", "keras"):
        raise ValueError(f'`name` must be "compiled" or "keras". Received: {name!r}')
    token = requested.set(name)
    try:
        yield
    finally:
        requested.reset(token)
