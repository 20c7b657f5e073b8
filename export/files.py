"""Writing a file or a folder whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path of the same name, which replaces `path` if the block succeeds.

    The block makes a file or a folder there. Missing parents of `path` are created.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside the destination, because a rename is atomic only within one file system.
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    draft = scratch / path.name
    try:
        yield draft
        for written in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        if draft.is_dir() and path.is_dir():
            path.rename(scratch / f"{path.name}.old")
        draft.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_file(path: Path, content: str | bytes) -> None:
    """Writes bytes, or text as UTF-8."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_files(folder: Path, contents: Mapping[str, str | bytes]) -> tuple[Path, ...]:
    """Writes each file under its relative name. Whatever else is in `folder` stays."""
    for name, content in contents.items():
        write_file(folder / name, content)
    return tuple(folder / name for name in contents)
