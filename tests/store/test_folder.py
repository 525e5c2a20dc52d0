import os
from types import SimpleNamespace

import pytest

from raysearch.pipeline.search.trackers import TensorBoardTracker, TrackedTrial
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from raysearch.store.inputs import file_digests, keep_files
from raysearch.store.user_files import read_file
from tests.support import TINY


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


def test_a_uri_keeps_its_options_at_its_end(s3, tmp_path):
    options = f"?scheme=http&endpoint_override={os.environ['AWS_ENDPOINT_URL'].removeprefix('http://')}"
    folder = Folder(f"{s3}/run/{options}")
    assert folder.location_of("a/b") == f"{s3}/run/a/b{options}"
    (tmp_path / "old.pt2").write_bytes(b"model")
    spec = load_spec(TINY | {"references": {"old": str(tmp_path / "old.pt2")}})
    kept = keep_files(folder, spec, file_digests(spec))
    assert read_file(kept.references["old"].file) == b"model"
    assert keep_files(folder, kept, file_digests(kept)) == kept

    tracker, trial = TensorBoardTracker(folder), TrackedTrial("id", "family", "", 0, {})
    tracker.end(trial, 1, {"some_score": 0.5}, "completed")
    tracker.close()
    (events,) = Folder(f"{s3}/run").sizes("tensorboard")
    assert b"some_score" in folder.read(events)


def test_a_question_mark_in_a_path_is_part_of_its_name(tmp_path):
    (folder := Folder(tmp_path / "what?")).write("a?b", b"x")
    assert read_file(folder.location_of("a?b")) == b"x"
