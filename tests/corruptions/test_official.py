import pickle
import shutil
import sys
import threading

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from benchmarks.process import fresh_process
from raysearch.corruptions.layouts import FolderLayout
from raysearch.corruptions.matching import match_files
from raysearch.errors import InputError


@pytest.fixture(params=["arrays", "folders"])
def stored(request, sets, tmp_path):
    return getattr(sets, request.param)(tmp_path / "mine-c")


def cell(official, name="fog", severity=3):
    images, labels = zip(*official.batches(name, severity, 5), strict=True)
    return torch.cat(images), torch.cat(labels)


def numbers(images):
    return (images[:, 0, 0, 0] // 10).tolist()


def test_a_cell_holds_its_own_images_and_their_labels(sets, stored):
    official = pickle.loads(pickle.dumps(sets.open(stored)))
    images, labels = cell(official, "fog", 4)
    assert (images.shape, images.dtype, labels.dtype) == ((12, 3, 32, 32), torch.uint8, torch.int64)
    assert sorted(numbers(images)) == list(range(12))
    assert labels.tolist() == [number % 3 for number in numbers(images)]
    assert (images[:, 1] == 40).all() and (images[:, 2] == 90).all()
    assert [len(batch) for batch, _ in official.batches("fog", 1, 5)] == [5, 5, 2]


def test_fewer_images_are_the_same_in_every_cell_and_cover_the_classes(sets, stored):
    official = sets.open(stored, images=3)
    cells = [cell(official, name, severity) for name in sets.names for severity in (1, 5)]
    assert len(official) == 3
    assert len({tuple(numbers(images)) for images, _ in cells}) == 1
    assert sorted(cells[0][1].tolist()) == [0, 1, 2]
    assert len(sets.open(stored, images=1000)) == 12


def test_arrays_follow_the_order_of_the_test_split(sets, tmp_path):
    origin = np.array([7, 2, 11, 0])
    official = sets.open(sets.arrays(tmp_path / "c"), origin=origin, labels=origin % 3, images=3)
    assert numbers(cell(official)[0]) == [7, 2, 11]


@pytest.mark.parametrize(
    ("data_name", "is_matched"), [("cifar10", True), ("cifar100", True), ("birds", False)]
)
def test_arrays_are_paired_only_if_known_to_be_in_the_test_order(sets, tmp_path, data_name, is_matched):
    official = sets.open(sets.arrays(tmp_path / "c"), data_name=data_name)
    assert official.layout.is_matched is is_matched
    assert official.fingerprint == sets.open(tmp_path / "c").fingerprint


def test_tiny_imagenet_c_is_unpaired_and_scored_with_its_own_labels(sets):
    for file in list(sets.folders(sets.root / "Tiny-ImageNet-C", size=64).rglob("*.png")):
        file.rename(file.with_stem(f"ILSVRC2012_val_{file.stem}"))
    origin = np.array([5, 0, 10, 1, 11, 6, 2, 7, 8, 3, 4, 9])
    test = {"labels": origin // 4, "origin": origin, "files": [f"val_{place}.JPEG" for place in origin]}
    official = sets.open("auto", data_name="tiny_imagenet", shape=(3, 64, 64), images=6, **test)
    images, labels = cell(official)
    assert official.layout.is_matched is False
    assert numbers(images) == [4, 0, 8, 3, 11, 7]
    assert labels.tolist() == [number % 3 for number in numbers(images)] == [1, 0, 2, 0, 2, 1]


@pytest.mark.parametrize(
    ("by_class", "labels", "files", "expected"),
    [
        ([["a.png", "b.png"], ["c.png"]], [0, 0, 1], ["b.jpg", "a.jpg", "c.jpg"], ([1, 0, 0], True)),
        ([["0.png", "2.png"], ["1.png"]], [0, 1, 0], [], ([0, 0, 1], True)),
        ([["0.png", "2.png"], ["1.png"]], [0, 1, 0], ["a.png", "b.png", "c.png"], ([0, 0, 1], False)),
        ([["0.png", "1.png"], ["2.png"]], [0, 0, 1], [], ([0, 1, 0], False)),
        ([["p.png", "q.png"], ["r.png"]], [0, 1, 0], [], ([0, 0, 1], False)),
        ([["a.png", "b.png"], ["c.png"]], [0, 0, 1], ["a.jpg", "a.png", "c.jpg"], ([0, 1, 0], False)),
    ],
    ids=["names", "positions", "numbers for names", "numbers by class", "counts", "one name twice"],
)
def test_only_names_pair_a_folder(by_class, labels, files, expected):
    assert match_files(by_class, np.array(labels), np.arange(3), files) == expected


def test_grey_sets(sets, tmp_path):
    arrays = sets.arrays(tmp_path / "arrays")
    for name in sets.names:
        np.save(arrays / f"{name}.npy", np.load(arrays / f"{name}.npy")[..., 0])
    for folder in (arrays, sets.folders(tmp_path / "folders")):
        assert cell(sets.open(folder, shape=(1, 32, 32)))[0].shape == (12, 1, 32, 32)


def test_category_folders_and_stray_files(sets, tmp_path):
    sets.folders(tmp_path / "c/noise", ["gaussian_noise"])
    sets.folders(tmp_path / "c/weather", ["fog"])
    for stray in ("n01/._00.png", "n01/0.txt", ".DS_Store"):
        (tmp_path / "c/weather/fog/3" / stray).touch()
    assert sorted(numbers(cell(sets.open(tmp_path / "c"))[0])) == list(range(12))


def test_threads_decode_a_folder_together_and_keep_its_order(sets, tmp_path, monkeypatch):
    official = sets.open(sets.folders(tmp_path / "c"))
    ((expected, _),) = official.batches("fog", 3, 12)
    together, decode = threading.Barrier(3, timeout=60), FolderLayout._decode
    monkeypatch.setattr(FolderLayout, "_decode", lambda *given: (together.wait(), decode(*given))[1])
    ((images, _),) = official.batches("fog", 3, 12, threads=3)
    assert images.equal(expected)


def test_name_is_the_official_one_or_the_folders(sets, stored):
    assert sets.open(stored).name == "CIFAR-10-C"
    assert sets.open(stored, data_name="birds").name == "mine-c"


def test_fingerprint_follows_content_and_choice_only(sets, stored, tmp_path):
    fingerprint = sets.open(stored).fingerprint
    copy = shutil.copytree(stored, tmp_path / "copy")
    assert sets.open(copy).fingerprint == sets.open(stored, names=["fog"]).fingerprint == fingerprint
    assert sets.open(stored, images=6).fingerprint != fingerprint

    noise, fog = (next(copy.glob(f"{name}*")) for name in sets.names)
    spare = noise.rename(copy / "spare")
    fog.rename(noise)
    spare.rename(fog)
    assert sets.open(copy).fingerprint != fingerprint
    assert sets.open(copy).digest("fog") == sets.open(stored).digest("gaussian_noise")
    assert sets.open(copy).digest("fog") != sets.open(stored).digest("fog")


def test_reachable(sets, stored):
    official = sets.open(stored)
    assert official.reachable()
    shutil.rmtree(stored)
    assert not official.reachable()


@pytest.mark.parametrize("place", ["", "CIFAR-10-C"])
def test_auto_takes_what_is_present_and_never_downloads(sets, mirror, place):
    assert sets.open("auto") is None
    sets.arrays(sets.root / place)
    assert sets.open("auto").name == sets.open(sets.root).name == "CIFAR-10-C"
    assert sets.open("auto", data_name="birds") is None
    assert sets.open("auto", shape=(3, 64, 64)) is None
    assert mirror.requests == []


def test_auto_does_not_take_another_data_sets_files(sets):
    sets.folders(sets.root / "Tiny-ImageNet-C", ["fog"])
    assert sets.open("auto", data_name="imagenet", shape=(3, 224, 224)) is None


def test_a_missing_corruption_or_folder_is_named(sets, stored):
    with pytest.raises(InputError, match="lacks snow, frost"):
        sets.open(stored, names=["snow", "frost", "fog"])
    with pytest.raises(InputError, match="nowhere is not a folder"):
        sets.open(stored / "nowhere")


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("fog.npy", lambda path: path.write_bytes(path.read_bytes()[:-1]), "fog.npy is truncated"),
        ("fog.npy", lambda path: path.write_bytes(b""), "fog.npy is truncated"),
        ("fog.npy", lambda path: np.save(path, np.load(path)[:12]), r"fog.npy holds .* \(12, 32, 32, 3\)"),
        ("fog.npy", lambda path: np.save(path, np.load(path).swapaxes(1, 3)), r"fog.npy .*\(60, 3, 32, 32\)"),
        ("fog.npy", lambda path: np.save(path, np.load(path) / 255), "fog.npy holds float64"),
        ("labels.npy", lambda path: path.unlink(), "cannot read .*labels.npy"),
        ("labels.npy", lambda path: np.save(path, np.load(path)[:30]), "labels.npy .* at least 12 images"),
        ("labels.npy", lambda path: np.save(path, np.load(path)[::-1]), "does not match .* 8 of 12"),
    ],
)
def test_bad_arrays_are_refused(sets, tmp_path, file, damage, message):
    damage(sets.arrays(tmp_path / "c") / file)
    with pytest.raises(InputError, match=message):
        sets.open(tmp_path / "c")


def each_image(change):
    return lambda folder: [change(file) for file in folder.rglob("*.png")]


@pytest.mark.parametrize(
    ("path", "damage", "message"),
    [
        ("fog/4", shutil.rmtree, "fog lacks severity 4"),
        ("fog/2/n01", shutil.rmtree, "fog/2 .* lacks `n01`"),
        ("fog/2/n09", lambda path: path.mkdir(), "also has `n09`"),
        ("fog/5/n01/04.png", lambda path: path.unlink(), "fog/5 holds 11 images, but 12"),
        ("fog/5/n01/04.png", lambda path: path.rename(path.with_stem("x")), "fog/5 .* same file names"),
        ("fog/3", each_image(Image.new("RGB", (40, 30)).save), "fog/3/.* is 30×40 px"),
        ("fog/3", each_image(lambda file: file.write_text("no")), "fog/3/.* not a readable image"),
    ],
)
def test_bad_folders_are_refused(sets, tmp_path, path, damage, message):
    damage(sets.folders(tmp_path / "c") / path)
    with pytest.raises(InputError, match=message):
        sets.open(tmp_path / "c")


def resident_at_each_batch(official):
    return [psutil.Process().memory_info().rss for _ in official.batches("fog", 2, 250)]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files, and counts resident pages")
def test_memory_stays_flat_from_1000_to_10000_images(sets, tmp_path, monkeypatch):
    np.save(tmp_path / "labels.npy", np.zeros(50_000, np.uint8))
    np.lib.format.open_memmap(tmp_path / "fog.npy", "w+", np.uint8, (50_000, 32, 32, 3))
    official = sets.open(tmp_path, names=["fog"], labels=np.zeros(10_000, int), origin=np.arange(10_000))
    # In a new process: earlier tests leave holes in this one's heap, which count once a batch lands in them.
    # glibc then gives each freed batch back at once. By default it keeps one or two, of 3 MB, as it sees fit.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
    with fresh_process() as pool:
        resident = pool.submit(resident_at_each_batch, official).result()
    assert max(resident) - max(resident[:4]) < 5e6  # The other 9,000 images are 28 MB.
