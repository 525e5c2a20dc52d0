"""A detector's `predict` writes as it goes."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from raysearch.tasks.detection.detector import Detector
from raysearch.tasks.detection.predictions import write_coco


class OneBox(nn.Module):
    """Finds one in an image that is not black."""

    def forward(self, images):
        found = {
            "boxes": torch.tensor([[1.0, 2, 5, 8]]),
            "scores": torch.ones(1),
            "labels": torch.tensor([1]),
        }
        return [{key: value[: int(image.any())] for key, value in found.items()} for image in images]


@pytest.mark.parametrize("values", [[], [0], [0, 9, 0, 9, 9]])
def test_each_batchs_boxes_are_written_before_the_next_is_read(values):
    out, model = io.StringIO(), Detector(OneBox(), [-1, 0], [0], [1]).eval()

    def batches():
        for at, value in enumerate(values):
            assert out.getvalue().count("bbox") == np.count_nonzero(values[:at])
            yield [(Path(f"{at}.png"), (np.full((8, 8, 3), value, np.uint8), (16, 16)))]

    write_coco(model, SimpleNamespace(category_ids=(7,), classes=('a "bolt"',)), batches(), out)
    document = json.loads(out.getvalue())
    assert document["categories"] == [{"id": 7, "name": 'a "bolt"'}]
    assert [image["file_name"] for image in document["images"]] == [f"{at}.png" for at in range(len(values))]
    boxes = [(box["id"], box["image_id"], box["category_id"], box["bbox"]) for box in document["annotations"]]
    assert boxes == [
        (number, at + 1, 7, [2, 4, 8, 12]) for number, at in enumerate(np.flatnonzero(values), 1)
    ]
