"""Watching a folder for changes."""

import contextlib


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextlib.contextmanager
def unchanged(folder):
    """Fails if the block adds, removes or alters anything in `folder`."""
    before = contents(folder)
    yield
    after = contents(folder)
    assert not [path for path in before | after if before.get(path) != after.get(path)]
