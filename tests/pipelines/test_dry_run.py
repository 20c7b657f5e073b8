import os
import subprocess
import sys
from pathlib import Path

import pipelines
from tests.pipelines.data.samples import log_rows, write


def test_a_dry_run_prints_what_was_read_without_tensorflow_or_a_folder(tmp_path):
    write(tmp_path / "log.csv", log_rows())
    code = (
        "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None\n"
        "from pipelines import train; train.main(['--data=log.csv', '--dry_run'])"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(pipelines.__file__).parents[1])}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert b"a row every 10800 s" in printed
    assert list(tmp_path.iterdir()) == [tmp_path / "log.csv"]
