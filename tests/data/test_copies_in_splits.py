"""Near copies stay in one split, a run keeps its splits, and an audit tests on nothing that its model met."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import raysearch
from raysearch import InputError
from raysearch.data import prepare
from raysearch.data.given import Given
from raysearch.spec.data import Data
from raysearch.tasks.detection.data.dataset import prepare_boxes
from tests.project import audit, names, noise, picture, put, read, search
from tests.tasks.detection.made_up import Scene, scenes, write_coco

pytestmark = pytest.mark.usefixtures("in_project")

HELD_OUT = ("validation", "test")


def put_pictures(random, numbers, folder="photos"):
    for number in numbers:
        put(f"{folder}/{'ab'[number % 2]}/{number}_first.png", np.asarray(picture(random, 32)))


def put_copies(source="photos", target="photos", pattern="*_first.png", quality=85):
    for path in sorted(Path(source).rglob(pattern)):
        copy = Path(target, path.parent.name, path.name.replace("first.png", "small.jpg"))
        put(copy, np.asarray(Image.open(path).resize((24, 24))), quality=quality)


def numbers(files):
    return sorted(int(Path(file).name.split("_")[0]) for file in files)


def numbers_in(results, split="test"):
    return numbers(results.labels.query("split == @split")["path"])


def read_again(earlier, source="photos", **settings):
    settings = Data.model_validate({"source": str(Path(source).absolute()), **settings})
    return prepare(settings, given=Given(recorded=earlier.recorded))


def test_copies_stay_in_one_split_at_any_size_and_are_counted(random):
    put_pictures(random, range(60))
    put_copies()
    data = read()

    for split in HELD_OUT:
        assert set(pd.Series(numbers(names(data, split))).value_counts()) == {2}
        assert names(read(image_size=8), split) == names(data, split)
    assert set(np.unique(data.subjects["test"], return_counts=True)[1]) == {2}
    (warning,) = data.warnings
    assert re.match("120 of the 120 .*near copies", warning)
    assert read(group_by=False).warnings == ()


@pytest.mark.parametrize(
    ("name", "frames"),
    [
        ("video_{clip}/{frame}.png", 4),
        ("clip{clip}_{frame:04}.png", 4),
        ("take{clip}/frame_{frame}.png", 4),
        ("frame_{clip}{frame}.png", 1),
        ("david{clip}_{frame}.png", 1),
    ],
)
def test_paths_name_a_clip_unless_it_would_be_a_whole_class(random, name, frames):
    for clip in range(30):
        for frame in range(4):
            put(f"photos/{'ab'[clip % 2]}/{name.format(clip=clip, frame=frame)}", noise(random))
    assert set(np.unique(read().subjects["test"], return_counts=True)[1]) == {frames}


def test_a_detectors_copies_stay_in_one_split():
    first = [scene for scene in scenes(28) if scene.boxes]
    large = [
        Scene(
            f"{scene.name}_large",
            scene.image.resize((2 * scene.image.width, 2 * scene.image.height)),
            [(name, *(2 * edge for edge in box)) for name, *box in scene.boxes],
        )
        for scene in first
    ]
    data = prepare_boxes(Data(source=str(write_coco(Path("boxes").absolute(), {"": first + large}))))

    for split in HELD_OUT:
        assert set(pd.Series([name[:6] for name in names(data, split)]).value_counts()) == {2}
    assert re.match("48 of the 48 .*near copies", data.warnings[0])


def test_copies_of_train_are_left_out_of_the_users_own_test_and_of_a_shifted_set(random):
    put_pictures(random, range(40), "photos/train")
    for folder, first in (("photos/test", 40), ("night", 50)):
        put_pictures(random, range(first, first + 10), folder)
        put_copies("photos/train", folder, "?_first.png")
    put_copies("night", "night")
    data = read(shifted={"night": "night"})

    assert numbers(names(data, "test")) == list(range(40, 50))
    assert numbers(names(data, "shifted/night")) == sorted(2 * list(range(50, 60)))
    first_half = data.paths["shifted/night"][: data.shifted["night"].validation]
    assert set(pd.Series(numbers(first_half)).value_counts()) == {2}


def test_a_run_keeps_its_splits_and_new_images_go_with_their_subject_or_by_their_pixels(random):
    def put_dark_and_bright(numbers):
        """`compare` takes only a model that is usable."""
        for number in numbers:
            pixels = np.asarray(picture(random, 32)) // 2 + np.uint8(120 * (number % 2))
            put(f"photos/{'ab'[number % 2]}/{number}_first.png", pixels)

    put_dark_and_bright(range(60))
    before = search("photos", "train.epochs=1")
    put_copies(quality=97)  # They have half the contrast, and all of it in colour.
    put_dark_and_bright(range(60, 120))
    after = search("photos", "train.epochs=1")

    for split in HELD_OUT:
        new = [number for number in numbers(names(read(), split)) if number >= 60]
        assert numbers_in(after, split) == sorted(2 * numbers_in(before, split) + new)
    assert numbers_in(after) != numbers(names(read(), "test"))
    assert numbers_in(raysearch.compare("run", "run", in_process=True)) == numbers_in(after)


@pytest.mark.parametrize("amount", [15, "30%"])
def test_reading_the_same_images_again_moves_none(random, amount):
    put_pictures(random, range(50))
    data = read(test=amount)
    for pattern in ("?_first.png", "1?_first.png", "*_first.png"):
        put_copies(pattern=pattern)
        tested = set(numbers(names(data, "test")))
        data = read_again(data, test=amount)
        again = read_again(data, test=amount)

        assert set(numbers(names(data, "test"))) == tested
        assert (again.train, again.test, again.recorded) == (data.train, data.test, data.recorded)


def test_another_share_or_new_subjects_are_drawn_afresh(random):
    put_pictures(random, range(90))
    data = read()
    assert read_again(data, test="40%").test == read(test="40%").test
    assert read_again(data, validation="30%").test == data.test

    paths = [f"photos/{'ab'[number % 2]}/{number}_first.png" for number in range(90)]
    table = pd.DataFrame({"path": paths, "label": np.arange(90) % 2, "patient": np.arange(90) // 6})
    table.to_csv("labels.csv", index=False)
    by_patient = read_again(data, "labels.csv")
    assert set(np.unique(by_patient.subjects["test"], return_counts=True)[1]) == {6}


@pytest.mark.slow
def test_a_damaged_record_of_the_splits_is_written_again(random):
    put_pictures(random, range(30))
    put_copies()
    search("photos", "train.epochs=1")
    whole = Path("run/splits.json").read_bytes()
    Path("run/splits.json").write_bytes(whole[:50])
    search("photos", "train.epochs=1")
    assert Path("run/splits.json").read_bytes() == whole


@pytest.mark.slow
def test_an_audit_on_train_and_val_folders_tests_on_what_the_search_did(random):
    put_pictures(random, range(40), "photos/train")
    put_pictures(random, range(40, 50), "photos/val")
    searched = search("photos", "train.epochs=1")
    searched.export("baseline", "model.pt2")
    assert numbers_in(audit("model.pt2")) == numbers_in(searched)

    put_pictures(random, range(50, 60), "other/train")
    put_pictures(random, range(60, 70), "other/val")
    assert numbers_in(audit("model.pt2", "other")) == list(range(60, 70))


@pytest.mark.slow
def test_an_audit_leaves_out_the_copies_of_images_that_are_gone(random):
    put_pictures(random, range(40))
    searched = search("photos", "train.epochs=1")
    searched.export("baseline", "model.pt2")
    put_copies("photos", "copies")
    shutil.rmtree("photos")
    assert numbers_in(audit("model.pt2", "copies")) == numbers_in(searched)

    put_pictures(random, range(40, 50), "new")
    shifted = audit("model.pt2", "new", "data.shifted={copies: copies}", out="shifted")
    assert numbers_in(shifted, "shifted_test") == numbers_in(searched)


def test_a_test_split_that_chose_the_model_is_no_audit_of_it(random):
    put_pictures(random, range(40))
    search("photos", "train.epochs=1", "selection.split=test").export("baseline", "model.pt2")
    with pytest.raises(InputError, match="trained or chose a model"):
        audit("model.pt2")
