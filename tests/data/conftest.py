import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from raysearch.data import prepare
from raysearch.spec.data import Data


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path_factory.mktemp("cache")))


class Kit:
    """Writes small data sets and reads them back."""

    @staticmethod
    def load(source, download=False, **settings):
        return prepare(Data(source=str(source), **settings), download=download)

    @staticmethod
    def noise(count, height=12, width=12, seed=0):
        return np.random.default_rng(seed).integers(0, 256, (count, height, width, 3), dtype=np.uint8)

    @staticmethod
    def png(pixels):
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG")
        return file.getvalue()

    def files(self, root, names, images=None):
        images = self.noise(len(names)) if images is None else images
        for name, pixels in zip(names, images, strict=True):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / name)
        return root

    def folders(self, root, count=20, height=12, width=12, ending="png"):
        names = [f"{'ab'[number % 2]}/{number:02}.{ending}" for number in range(count)]
        return self.files(root, names, self.noise(count, height, width))

    def parquet(self, path, images, labels, classes=None, **columns):
        cells = [{"bytes": self.png(pixels), "path": None} for pixels in images]
        table = pa.table({"image": cells, "label": labels, **columns})
        if classes:
            features = {"label": {"names": classes, "_type": "ClassLabel"}}
            table = table.replace_schema_metadata(
                {"huggingface": json.dumps({"info": {"features": features}})}
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, row_group_size=7)
        return path

    @staticmethod
    def pixels(split, **options):
        """N×H×W×C."""
        images = torch.cat([images for images, _ in split.batches(7, "cpu", **options)])
        return images.permute(0, 2, 3, 1).numpy()

    @staticmethod
    def fingerprints(data):
        return data.train.fingerprint, data.validation.fingerprint, data.test.fingerprint


@pytest.fixture
def kit():
    return Kit()
