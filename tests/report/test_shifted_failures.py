"""What a model gets wrong on the user's shifted sets, from real audits."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image

import raysearch
from raysearch.report.inputs import AuditData
from raysearch.report.shifted_lag import worst_lag
from raysearch.results.tables import table_schemas
from raysearch.store.folder import Folder
from raysearch.store.run import open_run
from tests.project import put

LEVELS = {"dark": 60, "grey": 120, "light": 180}


class ByLevel(torch.nn.Module):
    def forward(self, images):
        return -50 * (images.mean((1, 2, 3))[:, None] - torch.tensor([*LEVELS.values()]) / 255).abs()


@pytest.fixture
def audit(tmp_path):
    def run(**shifted):
        """Each set is given as the level and the number of images of each of its classes."""
        random = np.random.default_rng(0)
        sets = {"photos": {name: (level, 20) for name, level in LEVELS.items()}} | shifted
        for folder, classes in sets.items():
            for name, (level, count) in classes.items():
                for number in range(count):
                    pixels = random.integers(level - 20, level + 20, (16, 16, 3), dtype=np.uint8)
                    put(tmp_path / folder / name / f"{name}{number}.png", pixels)
        overrides = ["final={corruptions: null, attacks: []}", "selection.sigmas=0.1"]
        overrides += [f"data.shifted.{name}={tmp_path / name}" for name in shifted]
        options = {"mean": [0], "std": [1], "out": str(tmp_path / "run"), "overrides": overrides}
        return raysearch.audit(ByLevel().eval(), str(tmp_path / "photos"), in_process=True, **options)

    return run


def lag_of(results, folder):
    tables = {name: getattr(results, name) for name in table_schemas()}
    return worst_lag(AuditData(*open_run(Folder(folder / "run")), tables, ()), results.summary["trial_id"][0])


@pytest.mark.slow
def test_each_set_gets_its_classes_confusions_and_pictures(audit, tmp_path):
    results = audit(noon={"grey": (120, 10)}, night={"dark": (60, 10), "light": (120, 20)})

    found = results.shifted_classes[["set", "class_name", "total", "accuracy"]].values.tolist()
    assert found == [["noon", "grey", 10, 1], ["night", "dark", 10, 1], ["night", "light", 20, 0]]
    confusions = results.confusions.query("measure == 'shifted'")
    assert confusions[["class_name", "predicted", "count"]].values.tolist() == [["light", "grey", 20]]
    assert len(results.shifted_mistakes) == 7
    for row in results.shifted_mistakes.itertuples():
        assert (row.set, row.class_name, row.predicted) == ("night", "light", "grey")
        assert np.array_equal(Image.open(io.BytesIO(row.png)), Image.open(tmp_path / "night" / row.path))
        assert base64.b64encode(row.png).decode() in (tmp_path / "run/report.html").read_text()
    assert "| light | 0.0% (20 images) | 100.0% (20 images) |" in (tmp_path / "run/report.md").read_text()
    lag = lag_of(results, tmp_path)
    assert (lag.name, lag.clean, lag.shifted, lag.images) == ("night", 1, pytest.approx(1 / 3), 30)
    assert lag.sentence in (tmp_path / "run/report.md").read_text().split("## Next steps")[1]


@pytest.mark.slow
def test_a_lag_that_may_be_chance_is_not_reported(audit, tmp_path):
    assert lag_of(audit(night={"dark": (60, 4), "light": (120, 1)}), tmp_path) is None
