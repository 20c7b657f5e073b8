import errno
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from export.plumbing.errors import UserError
from pipelines.data import store

LARGE = (5_000_000, 2)


def open_files():
    return len(list(Path("/proc/self/fd").iterdir()))


@pytest.mark.parametrize("rows", [0, 7, 300_000, 5_000_000])
def test_joined_rows_are_those_given_and_take_no_memory(rows):
    whole = np.arange(2 * rows, dtype=np.int32).reshape(2, -1).T
    tracemalloc.start()
    joined = store.join(np.array_split(whole, 3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20
    assert np.array_equal(joined, whole) and joined.flags.writeable


def test_work_in_blocks_gives_what_the_whole_gives():
    x = np.random.default_rng(0).integers(9, size=(400_000, 3))
    kept = store.by_blocks(lambda x, y: x[y > 4], x, x[:, 0])
    assert np.array_equal(kept, x[x[:, 0] > 4])
    assert np.array_equal(store.total(lambda x: x.sum(axis=0), x), x.sum(axis=0))


def test_a_shelf_gives_back_its_arrays_and_copies_none_that_is_stored():
    stored = store.keep(np.arange(12.0).reshape(6, 2))
    arrays = [stored[2:5], None, np.array(3, np.int32), stored[::-1], np.zeros((0, 2), bool)]
    shelf = store.Shelf()
    for array in arrays:
        shelf.append(array)
    for index, array in enumerate(arrays):
        np.testing.assert_array_equal(shelf[index], array, strict=True)
    assert np.shares_memory(shelf[0], stored)


def test_many_arrays_share_a_file_and_a_file_goes_with_its_array():
    before = open_files()
    small = [store.join([np.full(300_000, index, np.float32)]) for index in range(20)]
    assert [one[-1] for one in small] == list(range(20))
    assert (shared := open_files()) <= before + 1
    large = store.empty(LARGE, np.float32)
    assert open_files() == shared + 1
    del large
    assert open_files() == shared


def test_a_kill_leaves_nothing_behind(tmp_path):
    code = f"""
import os, time
from pipelines.data import store
array = store.empty({LARGE}, "float32")
print({str(tmp_path)!r} in open("/proc/self/maps").read(), flush=True)
time.sleep(60)"""
    environment = os.environ | {"KGATE_STORE": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        answer = process.stdout.readline()
        process.kill()
    assert answer == "True\n" and not list(tmp_path.iterdir())


def test_a_temporary_folder_in_ram_is_passed_over(monkeypatch):
    monkeypatch.delenv("KGATE_STORE", raising=False)
    monkeypatch.setattr("tempfile.tempdir", "/dev/shm")
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1}))
    assert store.folder() != Path("/dev/shm")


def test_a_full_disk_or_a_wrong_folder_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("KGATE_STORE", str(tmp_path / "absent"))
    with pytest.raises(UserError, match=r"absent: No such file.* Set KGATE_STORE"):
        store.join([np.zeros(1_000_000)])

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setenv("KGATE_STORE", str(tmp_path))
    monkeypatch.setattr(os, "posix_fallocate", full)
    with pytest.raises(UserError, match="No space left"):
        store.empty(LARGE, np.float32)
