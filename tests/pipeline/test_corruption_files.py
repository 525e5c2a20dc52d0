"""Scores on stored corruptions belong to their own pixels, and to the test images in order."""

import re

import numpy as np
import pytest
from PIL import Image

import raysearch
from raysearch.corruptions.matching import match_files
from raysearch.data import prepare
from raysearch.spec import load_spec
from tests.support import TINY, stamps

NAMES = ["gaussian_noise", "fog"]


@pytest.fixture(params=["arrays", "folders"])
def stored(request, tmp_path):
    """Runs on files whose corruptions change nothing, except that `blank` images of fog 3 are black."""
    images, labels = (part.numpy() for part in prepare(load_spec(TINY).data).train.on("cpu"))
    images, folder = images[:, 0], tmp_path / "digits-c"
    np.savez(
        tmp_path / "d.npz", x_train=images[40:], y_train=labels[40:], x_test=images[:40], y_test=labels[:40]
    )
    folder.mkdir()

    def run(blank=slice(0)):
        for name in NAMES:
            cells = np.stack([images[:40]] * 5)
            cells[2, blank if name == "fog" else slice(0)] = 0
            if request.param == "arrays":
                np.save(folder / "labels.npy", np.tile(labels[:40], 5))
                np.save(folder / f"{name}.npy", np.concatenate(cells))
                continue
            for severity, image in np.ndindex(5, 40):
                file = folder / name / str(severity + 1) / str(labels[image]) / f"{image}.png"
                file.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(cells[severity, image]).save(file)
        data = {"source": str(tmp_path / "d.npz"), "validation": 40, "test_limit": 30}
        final = {"corruptions": {"source": str(folder), "names": NAMES}, "attacks": []}
        space = TINY | {"data": data, "final": final, "train": TINY["train"] | {"epochs": 5}}
        return raysearch.run(space, out=tmp_path / "run", in_process=True)

    return run


@pytest.mark.slow
def test_outcomes_are_in_the_order_of_labels_and_only_a_changed_cell_is_scored_again(
    stored, tmp_path, caplog
):
    first = stored()
    for _, rows in first.outcomes.query("split == 'test' and measure != 'gaussian'").groupby("trial_id"):
        assert (len(rows), rows["bits"].nunique()) == (11, 1)
    assert 0.2 < first.summary["test_accuracy"].min() < 1

    before = stamps(tmp_path / "run", "scores/*/*")
    cells = stored(blank=slice(10, 40)).corruptions.query("family == 'baseline'")
    worse = cells[cells["accuracy"] < cells["accuracy"].max()]
    assert list(zip(worse["corruption"], worse["severity"], strict=True)) == [("fog", 3)]
    assert re.search("fog .*changed", caplog.text)
    if (tmp_path / "digits-c" / "fog.npy").exists():
        assert len(stamps(tmp_path / "run", "scores/*/*").items() - before.items()) == 2


@pytest.mark.slow
def test_cells_saved_without_digests_open_under_their_ids_and_run_redoes_them(
    stored, tmp_path, caplog, monkeypatch
):
    from raysearch.pipeline import preflight as module

    facts = module.corruption_facts
    with monkeypatch.context() as patch:  # As format 1 recorded them.
        patch.setattr(
            module, "corruption_facts", lambda *given: facts(*given).model_copy(update={"digests": {}})
        )
        old = set(stored().corruptions["evaluation_id"])
    assert raysearch.load(tmp_path / "run").unfinished == []
    assert not old & set(stored().corruptions["evaluation_id"])
    assert re.search("not tied .* redone", caplog.text)


@pytest.mark.parametrize(
    ("by_class", "files", "expected"),
    [
        ([["a.png", "b.png", "x.png"], ["c.png"]], ["x.JPEG", "c.JPEG", "a.JPEG"], ([2, 0, 0], True)),
        ([["002.png", "007.png", "010.png"], ["004.png"]], [], ([2, 0, 0], True)),
        ([["n10.png", "n9.png"], ["n1.png"]], [], ([0, 0, 1], False)),
        ([["p.png", "q.png", "r.png"], ["p.png"]], [], ([0, 0, 1], False)),
    ],
    ids=["by name", "by number", "by order", "unknown"],
)
def test_files_are_matched_to_test_images(by_class, files, expected):
    assert match_files(by_class, np.array([0, 1, 0]), np.array([10, 4, 2]), files) == expected
