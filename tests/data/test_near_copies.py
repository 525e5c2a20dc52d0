"""What counts as a near copy, and what must not."""

import io

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from raysearch.data import neighbours
from raysearch.data.near_copies import near_copies, sketched_copies
from raysearch.data.thumbnails import sketches_of, thumbnail
from tests.project import picture


@pytest.fixture
def random():
    return np.random.default_rng(0)


def saved_again(image):
    file = io.BytesIO()
    image.resize((image.width // 2, image.height // 2)).save(file, "JPEG", quality=60)
    return Image.open(file)


def thumbnails_of(images):
    return np.stack([thumbnail(image.convert("RGB")) for image in images])


def found_in(images, labels=None):
    labels = np.arange(len(images)) % 2 if labels is None else np.array(labels)
    return near_copies(thumbnails_of(images), np.arange(1, len(images) + 1, dtype=np.uint64), labels)


@pytest.mark.parametrize("all_pairs", [2500, 100])
def test_each_picture_is_joined_to_its_copy_alone(random, monkeypatch, all_pairs):
    monkeypatch.setattr(neighbours, "ALL_PAIRS", all_pairs)
    pictures = [picture(random) for _ in range(600)]
    sets = found_in([*pictures, *map(saved_again, pictures[:100])]).sets

    assert np.array_equal(sets[:100], sets[600:])
    assert len(set(sets[:100]) - {0}) == 100
    assert not sets[100:600].any()


@pytest.mark.parametrize("step", [1, 3])
def test_the_frames_of_a_moving_camera_are_one_set(random, step):
    scenes = [picture(random, 160) for _ in range(12)]
    frames = [scene.crop((step * at, 20, 120 + step * at, 140)) for scene in scenes for at in range(10)]
    sets = found_in(frames, np.arange(120) // 10 % 2).sets.reshape(12, 10)

    assert (sets == sets[:, :1]).all()
    assert len(set(sets[:, 0]) - {0}) == 12


def test_small_objects_on_one_shaded_background_stay_distinct(random):
    images = []
    for _ in range(200):
        image = (
            Image.linear_gradient("L").resize((96, 96)).point(lambda level: 150 + level // 3).convert("RGB")
        )
        image.paste(picture(random, 30), tuple(random.integers(25, 40, 2).tolist()))
        images.append(image)
    sets = found_in([*images, saved_again(images[0])]).sets
    assert np.flatnonzero(sets).tolist() == [0, 200]


def test_a_chain_of_similar_images_does_not_swallow_a_class(random):
    ends = picture(random), picture(random)
    chain = [Image.blend(*ends, share) for share in np.linspace(0, 1, 40)]
    found = found_in([*chain, *(picture(random) for _ in range(40))], [0] * 40 + [1] * 40)

    assert not found.sets.any()
    assert found.too_many.tolist() == [True] * 40 + [False] * 40


def test_digits_are_no_copies_but_their_copies_are():
    digits = load_digits()
    images = [Image.fromarray((image * 15).astype(np.uint8)) for image in digits.images]
    copies = [image.point(lambda level: level * 0.95) for image in images[:20]]
    found = found_in([*images, *copies], [*digits.target, *digits.target[:20]])

    assert np.array_equal(np.flatnonzero(found.sets), [*range(20), *range(1797, 1817)])
    assert not found.too_many.any()


def test_a_sketch_tells_the_copies_of_its_picture(random):
    pictures = [picture(random) for _ in range(80)]
    images = thumbnails_of(map(saved_again, pictures))
    found = sketched_copies(images, np.arange(80) % 2, sketches_of(thumbnails_of(pictures[:30])))
    assert found.tolist() == [True] * 30 + [False] * 50


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flowers", "trashnet"])
def test_few_real_photographs_are_joined_and_all_their_copies_are(reference_data, name):
    files = sorted(reference_data(f"data/{name}").rglob("*.parquet"))
    rows = [row for file in files for row in pq.read_table(file).to_pylist()]
    images = [Image.open(io.BytesIO(row["image"]["bytes"])) for row in rows]
    labels = [row["label"] for row in rows]
    assert np.mean(found_in(images, labels).sets > 0) < 0.01

    sets = found_in([*images, *map(saved_again, images[::20])], [*labels, *labels[::20]]).sets
    assert sets[len(images) :].all()
    assert np.array_equal(sets[: len(images) : 20], sets[len(images) :])
