"""Reading a file in a process of its own first, since on some damage HDF5 loops or crashes."""

import contextlib
import faulthandler
import os
import subprocess
import sys
from pathlib import Path

from export.importers.h5.reading import H5Model
from export.plumbing.errors import UserError

_SECONDS, _BYTES_A_SECOND = 5, 2**20
_STARTED, _DONE = b"<", b">"


def read_with_care(path: Path) -> H5Model:
    seconds = _SECONDS + path.stat().st_size / _BYTES_A_SECOND
    script = f"import {__name__} as trial; trial.main({seconds})"
    command = [sys.executable, "-P", "-c", script, str(path)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    if subprocess.run(command, env=environment, capture_output=True).stdout.endswith(_STARTED):
        raise UserError(f"{path} is damaged: HDF5 cannot get through it. Copy or save it again.")
    return H5Model.read(path)


def main(seconds: float) -> None:
    faulthandler.dump_traceback_later(seconds, exit=True)
    os.write(1, _STARTED)
    with contextlib.suppress(UserError):
        H5Model.read(Path(sys.argv[1]))
    os.write(1, _DONE)
