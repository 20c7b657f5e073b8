"""Reading a user's arrays without unpickling anything in them."""

import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from export.plumbing.errors import UserError, first_line

Arrays = np.ndarray | dict[str, np.ndarray]

# Unpacked, since an archive cannot be mapped.
_LARGEST_NPZ = 2**32
_DAMAGE = (ValueError, OverflowError, SyntaxError, tokenize.TokenError)
_DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError)


def load_data(path: str | Path) -> Arrays:
    """The array of a .npy file, or those of an .npz file by name."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.suffix.lower() == ".npz":
        return _unpacked(path)
    try:
        # Mapped, so that a header which claims terabytes costs nothing.
        return npy.open_memmap(path, mode="r")
    except _DAMAGE as error:
        raise UserError(
            f"{path} is not a whole .npy file of numbers ({first_line(error)}). "
            "Write it with numpy.save."
        ) from error


def _unpacked(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if (size := sum(entry.file_size for entry in archive.infolist())) <= _LARGEST_NPZ:
                names = archive.namelist()
                return {n.removesuffix(".npy"): npy.read_array(archive.open(n)) for n in names}
    except (*_DAMAGE, *_DAMAGED_ZIP) as error:
        raise UserError(
            f"{path} is not a whole .npz file of numbers ({first_line(error)}). "
            "Write it with numpy.savez."
        ) from error
    raise UserError(
        f"{path} unpacks to {size:,} bytes, and at most {_LARGEST_NPZ:,} are read. Some thousands "
        "of sequences are enough."
    )
