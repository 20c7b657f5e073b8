import pytest

from export.plumbing.files import replacing, write_file, write_files


def test_a_failed_write_leaves_the_old_file_and_no_scraps(tmp_path):
    write_file(tmp_path / "a.txt", "old é")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a.txt") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == ["old é".encode()]


def test_a_folder_is_replaced_whole(tmp_path):
    write_files(tmp_path / "run", {"old/a": b"1"})
    with replacing(tmp_path / "run") as draft:
        write_files(draft, {"b": b"2"})
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["b", "run"]


def test_writing_files_keeps_the_users_own(tmp_path):
    write_files(tmp_path, {"c/main.c": "mine"})
    write_files(tmp_path, {"c/model.c": "generated"})
    assert (tmp_path / "c/main.c").read_text() == "mine"
