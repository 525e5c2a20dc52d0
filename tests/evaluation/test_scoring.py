import pytest
import torch

from raysearch.measure.damaged_batches import corrupted
from raysearch.measure.scoring import on_shared_images, under_noise
from raysearch.store.records import Score
from raysearch.tasks.runtime import task_runtime

TASK = task_runtime("classification")
GREY, LABELS = torch.full((200, 3, 8, 8), 128, dtype=torch.uint8), torch.arange(200) % 2


class Recorder(torch.nn.Module):
    """Always answers class 0."""

    def __init__(self, logit=1.0):
        super().__init__()
        self.seen, self.logit = [], logit

    def forward(self, images):
        self.seen.append(images.cpu())
        return images.new_tensor([self.logit, 0]).expand(len(images), 2)


def score(result):
    return Score(evaluation_id="", kind="", settings={}, **result)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_model_sees_the_same_clipped_noise_of_the_right_level(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    first, second = Recorder(), Recorder()
    result = under_noise(first, [(GREY, LABELS)], [0.1, 1.0], TASK)
    under_noise(second, [(GREY.to(device), LABELS.to(device))], [1.0], TASK)
    assert first.seen[1].std().item() == pytest.approx(0.1, rel=0.02)
    assert (first.seen[2].min(), first.seen[2].max()) == (0, 1)
    torch.testing.assert_close(first.seen[2], second.seen[1])
    assert (score(result).correct("0.1") == (LABELS == 0).numpy()).all()
    assert result["details"]["top_class_share"]["1.0"] == 1


def test_logits_that_are_not_finite_are_never_right():
    assert not score(under_noise(Recorder(float("nan")), [(GREY, LABELS)], [0.1], TASK)).correct().any()


def test_a_cell_is_the_same_for_every_model_and_every_run():
    models = [Recorder(), Recorder(), Recorder()]
    for together in (models[:2], models[2:]):
        on_shared_images(together, corrupted([(GREY, LABELS)], "shot_noise", 3, TASK), {"": False}, TASK)
    assert models[0].seen[0].std() > 0.01
    assert all(torch.equal(model.seen[0], models[0].seen[0]) for model in models)
