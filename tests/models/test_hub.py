"""Models from transformers, in folders that the tests write."""

import shutil

import pytest
import torch

from raysearch import InputError
from raysearch.models import build_model
from raysearch.spec import load_spec
from raysearch.spec.recipe import Model
from tests.support import TINY

pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SIZES |= {"image_size": 28, "patch_size": 7}
MEAN, STD = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]


def save(folder, kind, processor=True, **settings):
    import transformers

    torch.manual_seed(0)
    network = getattr(transformers, kind)
    network = network(network.config_class(**(settings or SIZES))).eval()
    network.save_pretrained(folder)
    if processor:
        transformers.ViTImageProcessor(
            size={"height": 28, "width": 28}, image_mean=MEAN, image_std=STD
        ).save_pretrained(folder)
    return network


def build(folder, side=28, classes=2, **arguments):
    model = Model.model_validate({"transformers": str(folder)})
    return build_model(
        model, shape=(3, side, side), classes=classes, mean=[0.5], std=[0.5], **arguments
    ).eval()


def test_a_checkpoint_answers_as_under_its_own_processor(tmp_path):
    import transformers

    network = save(tmp_path, "ViTForImageClassification")
    images = torch.randint(256, (2, 3, 28, 28), dtype=torch.uint8)
    inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path)(list(images), return_tensors="pt")
    torch.testing.assert_close(build(tmp_path)(images / 255), network(**inputs).logits)


@pytest.mark.parametrize("kind", ["ViTModel", "Dinov2Model", "ViTForImageClassification", "ViTMAEModel"])
def test_any_backbone_gets_a_head_and_whole_patches(tmp_path, kind):
    saved = save(tmp_path, kind).state_dict()
    model, images = build(tmp_path, side=16, classes=5), torch.rand(3, 3, 16, 16)
    assert model.resized_to == (21, 21) and model(images).shape == (3, 5)
    torch.testing.assert_close(model(images), model(images))
    (token,) = (own for name, own in model.state_dict().items() if name.endswith("cls_token"))
    assert any(torch.equal(token, own) for name, own in saved.items() if name.endswith("cls_token"))


def test_a_trials_weights_load_without_the_folder(tmp_path):
    save(folder := tmp_path / "net", "ResNetModel", embedding_size=8, hidden_sizes=[8], depths=[1])
    model, images = build(folder), torch.rand(2, 3, 28, 28)
    shutil.rmtree(folder)
    again = build(folder, download=False, saved=model.state_dict())
    again.load_state_dict(model.state_dict())
    assert torch.equal(again(images), model(images))
    assert str(tmp_path).encode() not in again.architecture.numpy().tobytes()


def test_a_folder_lies_beside_the_spec_and_any_other_name_is_on_the_hub(tmp_path):
    (tmp_path / "nets" / "mine").mkdir(parents=True)
    (file := tmp_path / "space.yaml").write_text(
        "data: {source: digits}\nfamilies: {x: {model: [{transformers: [nets/mine, nets/theirs]}]}}"
    )
    models = [(each.folder, each.is_on_hub) for each in load_spec(file).trained_models[1:]]
    assert models == [(str(tmp_path / "nets" / "mine"), False), (None, True)]


def test_what_is_no_usable_checkpoint_is_refused_with_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"has no config\.json"):
        build(tmp_path)
    save(tmp_path / "bare", "ViTModel", processor=False)
    with pytest.raises(InputError, match="give the `mean` and `std`"):
        build(tmp_path / "bare")
    save(tmp_path / "text", "BertModel", **SIZES, vocab_size=10)
    with pytest.raises(InputError, match="is no image model"):
        build(tmp_path / "text")


def test_a_search_tells_apart_folders_of_one_name_and_exports_them(tmp_path):
    import raysearch

    save(tmp_path / "a" / "best", "Dinov2Model")
    save(tmp_path / "b" / "best", "ViTModel")
    models = [{"transformers": str(tmp_path / name / "best")} for name in "ab"]
    nets = {"model": models, "train": {"freeze": "backbone"}}
    tuned = {"based_on": "nets", "train": {"freeze": "none", "epochs": 1}}
    spec = TINY | {"families": {"nets": nets, "tuned": tuned}, "selection": {"min_clean_accuracy": "1%"}}
    results = raysearch.run(spec, tmp_path / "run", in_process=True)
    trials = results.trials.query("family == 'nets'")
    assert not results.unfinished and trials["trial_id"].nunique() == 2
    assert list(trials["model"]) == ["a/best pretrained", "b/best pretrained"]
    assert list(trials["input_size"]) == [14, 14]
    for name in "ab":
        shutil.rmtree(tmp_path / name)
    for ending in ("pt2", "onnx", "safetensors"):
        results.export("tuned", file := tmp_path / f"model.{ending}")
        assert str(tmp_path).encode() not in file.read_bytes()
