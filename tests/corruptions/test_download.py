from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from raysearch.corruptions.catalog import SETS, url
from raysearch.errors import InputError

IMAGENET = {"data_name": "imagenet", "shape": (3, 224, 224)}
TINY = {"data_name": "tiny_imagenet", "shape": (3, 64, 64)}


@pytest.fixture
def archive(sets, mirror, tmp_path):
    return mirror.publish("cifar10", "CIFAR-10-C.tar", sets.arrays(tmp_path / "packed/CIFAR-10-C").parent)


def files(root):
    return sorted(path.name for path in root.rglob("*") if path.is_file() and path.name != ".lock")


def test_downloads_once_with_a_progress_bar(sets, mirror, archive, tmp_path, capsys):
    official = sets.open("official")
    assert "Downloading CIFAR-10-C.tar" in capsys.readouterr().err
    assert files(sets.root) == ["fog.npy", "gaussian_noise.npy", "labels.npy"]
    assert official.fingerprint == sets.open(tmp_path / "packed").fingerprint
    assert sets.open("official") == sets.open("auto") == official
    assert mirror.requests == ["/CIFAR-10-C.tar"]


def test_two_runs_share_one_download(sets, mirror, archive):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(sets.open, ["official"] * 2)
    assert first == second
    assert len(mirror.requests) == 1


def test_a_deleted_file_is_fetched_again(sets, archive):
    official = sets.open("official")
    (official.folder / "fog.npy").unlink()
    assert sets.open("official") == official


def test_imagenet_fetches_only_the_archives_it_needs(sets, mirror, tmp_path):
    for file, name in (("noise.tar", "gaussian_noise"), ("weather.tar", "fog")):
        mirror.publish("imagenet", file, sets.folders(tmp_path / name, [name], 224, "JPEG"))
    few = sets.open("official", names=["fog"], **IMAGENET)
    assert mirror.requests == ["/weather.tar"]
    more = sets.open("official", **IMAGENET)
    assert mirror.requests == ["/weather.tar", "/noise.tar"]
    assert (more.name, more.fingerprint) == ("ImageNet-C", few.fingerprint)
    assert next(more.batches("gaussian_noise", 5, 4))[0].shape == (4, 3, 224, 224)


def test_tiny_imagenet(sets, mirror, tmp_path):
    packed = sets.folders(tmp_path / "packed/Tiny-ImageNet-C", size=64, suffix="JPEG").parent
    mirror.publish("tiny_imagenet", "Tiny-ImageNet-C.tar", packed)
    with pytest.raises(InputError, match="Tiny-ImageNet-C has no spatter"):
        sets.open("official", names=["fog", "spatter"], **TINY)
    assert mirror.requests == []
    assert len(sets.open("official", **TINY)) == 12


def test_a_bad_checksum_leaves_nothing(sets, archive):
    archive.write_bytes(archive.read_bytes()[:-1] + b"!")
    with pytest.raises(InputError, match=r"CIFAR-10-C\.tar has a bad checksum"):
        sets.open("official")
    assert files(sets.root) == []


def test_a_dropped_connection_leaves_nothing_and_the_next_try_works(sets, mirror, archive):
    mirror.cut_at = 200_000
    with pytest.raises(InputError, match=r"download of .*CIFAR-10-C\.tar failed"):
        sets.open("official")
    assert files(sets.root) == []
    assert sets.open("auto") is None
    mirror.cut_at = -1
    assert len(sets.open("official")) == 12


def test_what_a_killed_download_left_is_not_taken_for_the_set(sets, archive):
    sets.arrays(sets.root / "CIFAR-10-C/.partial/CIFAR-10-C", ["snow"])
    assert sets.open("auto") is None
    sets.open("official")
    assert files(sets.root) == ["fog.npy", "gaussian_noise.npy", "labels.npy"]


def test_an_archive_may_not_point_outside_its_folder(sets, mirror, tmp_path):
    packed = sets.arrays(tmp_path / "packed")
    (packed / "snow.npy").symlink_to(Path("..", "..", "elsewhere.npy"))
    mirror.publish("cifar10", "CIFAR-10-C.tar", packed)
    with pytest.raises(InputError, match="outside the destination"):
        sets.open("official")
    assert files(sets.root) == []


def test_a_file_that_the_server_lacks(sets):
    with pytest.raises(InputError, match=r"404.*CIFAR-100-C\.tar"):
        sets.open("official", data_name="cifar100")


@pytest.mark.parametrize("data", [{"data_name": "birds"}, {"data_name": "imagenet"}])
def test_data_without_an_official_set_is_refused_before_any_download(sets, mirror, data):
    with pytest.raises(InputError, match=r"32×32 px .*no official"):
        sets.open("official", **data)
    assert not sets.root.exists()


def test_the_published_address(monkeypatch):
    monkeypatch.delenv("RAYSEARCH_MIRROR", raising=False)
    official = SETS["cifar10"]
    assert url(official, official.archives[0]) == "https://zenodo.org/records/2535967/files/CIFAR-10-C.tar"


def test_unpacking_needs_no_filter_argument(sets, archive, monkeypatch):
    """As under Python 3.11.2."""
    monkeypatch.setattr(
        "tarfile.TarFile.extractall", lambda self, path: pytest.fail("unsafe without a filter")
    )
    sets.open("official")
    assert files(sets.root) == ["fog.npy", "gaussian_noise.npy", "labels.npy"]
