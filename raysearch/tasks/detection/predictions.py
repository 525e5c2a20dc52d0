"""A detector's boxes in new images, written as COCO JSON while they are found."""

import json
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import TextIO

from torch import nn

from raysearch.data.index import printable
from raysearch.data.reader import Pixels
from raysearch.data.split import to_float
from raysearch.store.manifest import DataFacts
from raysearch.tasks.detection.data.split import Size, stacked
from raysearch.tasks.detection.scoring import detect


def write_coco(
    model: nn.Module, data: DataFacts, batches: Iterable[list[tuple[Path, tuple[Pixels, Size]]]], out: TextIO
) -> None:
    """In pixels of the upright images, with the class ids of the data's JSON.

    The boxes come first and are not kept, so memory holds only each image's name and size.
    """
    ids = data.category_ids or range(1, len(data.classes) + 1)
    device = next(model.buffers()).device
    categories = [{"id": number, "name": name} for number, name in zip(ids, data.classes, strict=True)]
    images = list[dict[str, object]]()
    box_ids = count(1)
    out.write(f'{{"categories": {json.dumps(categories)}, "annotations": [')
    for batch in batches:
        shown, originals = zip(*(rendered for _, rendered in batch), strict=True)
        pixels = to_float(stacked(shown).to(device))
        found = detect(model, pixels, [resized.shape[:2] for resized in shown], originals)
        for (file, _), (height, width), detections in zip(batch, originals, found, strict=True):
            image = {"id": len(images) + 1, "file_name": printable(str(file))}
            images.append(image | {"width": width, "height": height})
            for box, number in zip(detections.as_coco(), box_ids, strict=False):
                keys = {"id": number, "image_id": len(images), "category_id": ids[box.pop("category_id")]}
                out.write(("\n" if number == 1 else ",\n") + json.dumps(keys | box))
        out.flush()
    out.write(f'\n], "images": {json.dumps(images)}}}\n')
