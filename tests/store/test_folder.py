from types import SimpleNamespace

import pytest

from raysearch.store.folder import Folder


def disturbed(location, after_opening):
    """A folder with one file, where something happens between the request for its size and for its bytes."""
    folder = Folder(location)
    folder.write("file", b"short")
    store = folder._fs

    def open_input_stream(path, compression):
        file = store.open_input_stream(path, compression)
        after_opening()
        return file

    folder._fs = SimpleNamespace(open_input_stream=open_input_stream, get_file_info=store.get_file_info)
    return folder


def test_a_file_deleted_during_its_read_is_missing(s3):
    assert disturbed(s3, lambda: Folder(s3).delete("file")).read("file") is None


def test_a_failed_read_of_a_file_that_is_there_is_an_error(s3):
    def fail():
        raise OSError("connection reset")

    with pytest.raises(OSError, match="connection reset"):
        disturbed(s3, fail).read("file")
