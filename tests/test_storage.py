import os

import pytest

from rnnframe.storage import StorageError, replacing, write_whole


def test_two_writers_of_one_file_never_mix(tmp_path):
    with replacing(tmp_path / "result") as slow, slow.open("wb", 0) as file:
        file.write(b"slow, ")
        write_whole(tmp_path / "result", b"quick and much longer")
        assert (tmp_path / "result").read_bytes() == b"quick and much longer"
        file.write(b"whole")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"slow, whole"]


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    write_whole(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "elsewhere").read_bytes() == b"new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(tmp_path / "pipe", b"streamed")
        assert reader.read() == b"streamed"


def test_a_failure_names_the_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"cannot write .*file/result"):
        write_whole(tmp_path / "file" / "result", b"")
