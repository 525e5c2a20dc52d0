"""A detector's elastic transform leaves objects in their boxes, and saved runs notice that correction."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from raysearch.corruptions import digital
from raysearch.corruptions.draws import Draws
from raysearch.measure.damaged_batches import corrupted
from raysearch.pipeline.preflight.earlier_run import corrections
from raysearch.results.run_state import RunState
from raysearch.spec.revisions import current_revisions
from raysearch.tasks.detection.data.split import Target
from raysearch.tasks.runtime import task_runtime
from tests.support import new_state


def test_it_equals_scipys_displacement():
    images = torch.rand(2, 1, 90, 160, generator=torch.Generator().manual_seed(0)) * 255
    draws, replay = (Draws(torch.Generator().manual_seed(1), images.device) for _ in range(2))
    noise = replay.uniform(-0.45, 0.45, 2, 2, 90, 160).numpy()
    field = 25 * ndimage.gaussian_filter(noise, (0.9, 1.6), truncate=3, axes=(2, 3))
    y, x = np.mgrid[:90, :160]
    result = digital.elastic_without_warp(images, draws, 25)
    for image, (across, down), found in zip(images, field, result, strict=True):
        expected = ndimage.map_coordinates(image[0], [y + down, x + across], order=1, mode="reflect")
        assert np.allclose(found[0], expected, atol=0.05)


@pytest.mark.parametrize("name", ["elastic_transform", "elastic_transform+contrast"])
@pytest.mark.parametrize("severity", [1, 2, 5])
def test_objects_stay_in_their_boxes(name, severity):
    images = torch.zeros(4, 1, 160, 160, dtype=torch.uint8)
    images[..., 30:70, 90:130] = 255
    box = torch.tensor([[90.0, 30, 130, 70]])
    target = Target((160, 160), box, torch.tensor([0]), (160, 160), np.zeros(0))
    damaged, _ = next(corrupted([(images, [target] * 4)], name, severity, task_runtime("detection")))
    for image in damaged[:, 0].float():
        bright = image > (image.min() + image.max()) / 2
        assert bright[30:70, 90:130].sum() > 0.85 * bright.sum()
        assert not torch.equal(bright, images[0, 0] > 0)


@pytest.mark.parametrize(
    ("task", "changed"),
    [("classification", set()), ("detection", {"damage 3", "corruption elastic_transform 3"})],
)
def test_only_a_detectors_saved_scores_are_measured_again(tmp_path, task, changed):
    final = {"corruptions": {"names": ["fog", "elastic_transform"], "severities": [3]}, "attacks": []}
    space = {"task": task, "data": {"source": str(tmp_path)}, "model": {"timm": "resnet18"}, "final": final}
    today = new_state(tmp_path, space)
    saved = RunState(today.spec, today.manifest.model_copy(update={"revisions": {}}), today.folder)
    pairs = zip(saved.plan.for_final_stage, today.plan.for_final_stage, strict=True)
    assert {str(new) for old, new in pairs if old.evaluation_id != new.evaluation_id} == changed
    assert ("affine warp" in " ".join(corrections(saved, current_revisions()))) == bool(changed)
