import gzip
import hashlib
import pickle
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from torchvision.datasets import CIFAR100, FashionMNIST

from raysearch.data.sources import BUILT_IN
from raysearch.errors import InputError
from raysearch.spec.data import BUILT_IN_DATA


@pytest.fixture(autouse=True)
def mirror(tmp_path_factory, monkeypatch):
    """The folder that every download here is served from."""
    folder = tmp_path_factory.mktemp("mirror")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("RAYSEARCH_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def written(path, content):
    path.write_bytes(content)
    return hashlib.md5(content).hexdigest()


def test_every_name_in_the_spec_has_a_reader():
    assert tuple(BUILT_IN) == BUILT_IN_DATA


def test_digits(kit):
    data = kit.load("digits", image_size=16)
    assert (data.name, data.shape, data.large, data.train.resident) == ("digits", (1, 16, 16), False, True)
    pixels = kit.pixels(data.train) / 255
    assert (*data.mean, *data.std) == pytest.approx((pixels.mean(), pixels.std()))


def test_cifar_is_downloaded_once_and_keeps_its_test_order(kit, mirror, tmp_path, monkeypatch):
    images, labels = kit.noise(40, 32, 32), [0] * 10 + [1] * 10
    for name, part in (("train", images[:20]), ("test", images[20:])):
        batch = {"data": part.transpose(0, 3, 1, 2).reshape(20, -1), "fine_labels": labels}
        monkeypatch.setattr(CIFAR100, f"{name}_list", [[name, written(tmp_path / name, pickle.dumps(batch))]])
    meta = pickle.dumps({"fine_label_names": ["apple", "fish"]})
    monkeypatch.setitem(CIFAR100.meta, "md5", written(tmp_path / "meta", meta))
    archive = mirror / CIFAR100.filename
    with tarfile.open(archive, "w:gz") as file:
        file.add(tmp_path, CIFAR100.base_folder)
    monkeypatch.setattr(CIFAR100, "tgz_md5", hashlib.md5(archive.read_bytes()).hexdigest())

    data = kit.load("cifar100", download=True)
    assert (data.classes, list(data.test.labels)) == (("apple", "fish"), labels)
    assert np.array_equal(kit.pixels(data.test), images[20:])
    archive.unlink()
    limited = kit.load("cifar100", download=True, test_limit=4)
    assert sorted(limited.test.labels) == [0, 0, 1, 1]
    assert np.array_equal(kit.pixels(limited.test), images[20 + limited.test.origin])


def test_fashion_mnist_from_a_mirror_and_from_a_flat_folder(kit, mirror, monkeypatch):
    images, labels = kit.noise(40, 28, 28)[..., 0], np.arange(40, dtype=np.uint8) % 10
    resources = []
    for (name, _), array in zip(FashionMNIST.resources, [images, labels] * 2, strict=True):
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        resources.append((name, written(mirror / name, gzip.compress(content))))
    flat = kit.load("fashion_mnist", root=str(mirror))
    assert np.array_equal(kit.pixels(flat.test)[..., 0], images)
    monkeypatch.setattr(FashionMNIST, "resources", resources)
    assert kit.fingerprints(kit.load("fashion_mnist", download=True)) == kit.fingerprints(flat)
    (mirror / resources[0][0]).write_bytes(b"junk")
    with pytest.raises(InputError, match="is damaged"):
        kit.load("fashion_mnist", root=str(mirror), download=True)


def test_debians_fashion_mnist(kit):
    root = Path("/usr/share/datasets/fashion-mnist")
    if not root.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    data = kit.load("fashion_mnist", root=str(root), train_limit=100)
    assert (data.shape, len(data.validation), len(data.test)) == ((1, 28, 28), 6000, 10000)
    assert data.classes[data.test.labels[0]] == "Ankle boot"


def test_downloads_that_fail(kit, mirror):
    with pytest.raises(InputError, match=r"cifar-10-python\.tar\.gz is missing"):
        kit.load("cifar10")
    with pytest.raises(InputError, match=r"download of http://127.* failed: 404"):
        kit.load("cifar10", download=True)
    (mirror / "cifar-10-python.tar.gz").write_text("<html>")
    with pytest.raises(InputError, match="bad checksum: its MD5 should be"):
        kit.load("cifar10", download=True)


def test_imagenet_and_restricted_imagenet(kit, tmp_path):
    wnids = [f"n{index:08}" for index in range(1000)]
    used = [wnids[index] for index in (0, 30, 150, 151, 268, 269)]
    root = kit.files(
        tmp_path / "imagenet", [f"{split}/{w}/1.JPEG" for split in ("train", "val") for w in used]
    )
    data = kit.load("imagenet", root=str(tmp_path), validation=0)
    assert (data.classes, data.shape, data.large, data.test.resident) == (
        tuple(used),
        (3, 224, 224),
        True,
        False,
    )
    assert np.array_equal(data.test.origin, data.test.labels)
    with pytest.raises(InputError, match="has 6 folders"):
        kit.load("restricted_imagenet", root=str(root))
    for wnid in wnids:
        (root / "train" / wnid).mkdir(exist_ok=True)
    data = kit.load("restricted_imagenet", root=str(root), validation=0, image_size=64)
    assert (len(data.classes), data.shape) == (9, (3, 64, 64))
    assert sorted(data.classes[label] for label in data.test.labels) == ["dog", "dog", "frog"]


def test_tiny_imagenet(kit, tmp_path):
    with pytest.raises(InputError, match=r"set data\.root"):
        kit.load("tiny_imagenet", root=str(tmp_path))
    images = kit.noise(4, 64, 64)
    names = ["train/n01/images/a.JPEG", "train/n02/images/b.JPEG", "val/images/0.png", "val/images/1.png"]
    root = kit.files(tmp_path / "tiny-imagenet-200", names, images)
    (root / "train/n01/n01_boxes.txt").touch()
    (root / "val/val_annotations.txt").write_text("0.png\tn02\t0\t0\t9\t9\n1.png\tn01\t0\t0\t9\t9\n")
    data = kit.load("tiny_imagenet", root=str(tmp_path), validation=0)
    assert (data.classes, data.train.resident) == (("n01", "n02"), True)
    assert np.array_equal(kit.pixels(data.test), images[3 - data.test.labels])
