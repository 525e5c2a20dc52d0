"""A search goes on in the folder of its own images, and replaces no search of others."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from raysearch import InputError
from raysearch.pipeline.arguments import spec_and_folder
from tests.project import NETS, put_levels, search, space


@pytest.fixture(autouse=True)
def cars(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("plain_nets.py").write_text(NETS)
    put_levels(np.random.default_rng(0), "cars/photos", count=45)
    put_levels(np.random.default_rng(1), "birds/photos", count=45)
    search("cars/photos", "train.epochs=1", out=None, name="photos", families={})


def folder_of(source, out=None):
    return str(spec_and_folder(space(source, name="photos"), out, ())[1])


def add_images(folder):
    put_levels(np.random.default_rng(2), "more", count=6)
    for file in Path("more").glob("*/*.png"):
        file.rename(Path(folder, file.parent.name, f"new_{file.name}"))


def test_other_images_get_a_folder_of_their_own_and_keep_it():
    report = Path("runs/photos/report.md").read_bytes()
    results = search("birds/photos", "train.epochs=1", out=None, name="photos", families={})
    assert list(results.runs) == ["photos_2"]
    assert Path("runs/photos/report.md").read_bytes() == report

    add_images("cars/photos")
    add_images("birds/photos")
    assert str(spec_and_folder("cars/photos", None, ())[1]) == "runs/photos"
    assert str(spec_and_folder("birds/photos", None, ())[1]) == "runs/photos_2"
    shutil.rmtree("runs/photos")
    assert folder_of("birds/photos") == "runs/photos_2"


def test_a_chosen_folder_with_other_images_is_refused():
    with pytest.raises(InputError, match=r"other images, from .*cars"):
        folder_of("birds/photos", "runs/photos")
    with pytest.raises(InputError, match=r"other images, from .*cars"):
        spec_and_folder("runs/photos", None, ["data.source=birds/photos"])


def test_images_that_are_copied_linked_or_moved_go_on_with_their_run():
    shutil.copytree("cars", "copy")
    Path("link").symlink_to("cars")
    assert folder_of("copy/photos") == folder_of("link/photos") == "runs/photos"

    add_images("copy/photos")
    assert folder_of("copy/photos") == "runs/photos_2"
    shutil.rmtree("cars")
    assert folder_of("copy/photos") == "runs/photos"
    assert folder_of("birds/photos") == "runs/photos_2"


def test_other_images_at_the_same_path_are_other_images():
    shutil.rmtree("cars")
    put_levels(np.random.default_rng(3), "cars/photos", classes="xyz", count=45)
    assert folder_of("cars/photos") == "runs/photos_2"
