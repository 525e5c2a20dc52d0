"""What detection refuses, and what it leaves alone."""

import json
import re
import subprocess
import sys

import pytest

from raysearch.spec import dump_spec, load_spec
from raysearch.spec.augment import AUGMENTATIONS
from raysearch.tasks.detection.spec import STEPS
from tests.support import ROOT, TINY
from tests.tasks.detection.made_up import MODEL, scenes, write_yolo

SPACE = {
    "task": "detection",
    "data": {"source": "boxes"},
    "model": MODEL,
    "families": {"a": {"augment": ["bass"]}},
}
MOVING = sorted(AUGMENTATIONS.keys() - {*STEPS, "transform"})


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    folder = tmp_path_factory.mktemp("space")
    write_yolo(folder / "boxes", {"": scenes(20)})
    (folder / "mixing.py").write_text("def mix(images, generator, labels):\n    return images, labels\n")
    (folder / "space.yaml").write_text(json.dumps(SPACE))
    return folder / "space.yaml"


@pytest.mark.parametrize(
    ("setting", "message"),
    [(f"families.a.augment=[{step}]", f"{step} would move pixels") for step in MOVING]
    + [
        ("families.a.augment=[{one_of: [bass, mixup]}]", "mixup would move"),
        ("families.a.augment=[[bass], [prime]]", "prime would move"),
        ("families.a.augment=[{apr: {mode: [pair, both]}}]", "apr would move"),
        ("families.a.augment=[{transform: {name: torchvision.RandomRotation}}]", "RandomRotation may move"),
        ("families.a.augment=['mixing:mix']", "mix takes `labels`"),
        ("families.a.train={adversarial: {}}", "train.adversarial: does not apply"),
        ("families.a.augment=[{corrupt: {names: [fog, blur]}}]", "zoom_blur would move"),
        ("families.a.augment=[{corrupt: {names: fog+elastic_transform}}]", "elastic_transform would move"),
        ("train.freeze=backbone", "freeze"),
        ("model.input_size=96", "model.input_size: does not apply"),
        ("model={transformers: someone/detr}", "is no detector"),
        ("train.crop=true", "train.crop: does not apply"),
        ("train.head=fitted", "train.head: does not apply"),
        ("train.consistency=12", "train.consistency: does not apply"),
        ("final.attacks=[{name: autoattack}]", "autoattack attacks classifiers"),
        ("final.analyses=[heat_map]", "heat_map: the analyses are written for classifiers"),
        ("final.corruptions.source=official", "always generated"),
        ("selection.metric=pgd", "pgd: attacks classifiers"),
        ("selection.accuracy=balanced", "already a mean over classes"),
        ("data.group_by=site", "data.group_by: does not apply"),
        ("model=resnet18", "resnet18 is no detector"),
        ("model={torchvision: resnet18}", "torchvision has no detector `resnet18`"),
        ("model={torchvision: maskrcnn_resnet50_fpn}", "no detector `maskrcnn.*did you mean"),
        ("model={timm: resnet19}", "timm has no model `resnet19`"),
        ("references={a0: resnet18}", "needs `weights`"),
        ("task=classification", "model.retinanet: needs `task: detection`"),
        ("task=[detection]", "should be 'classification' or 'detection'"),
    ],
)
def test_plan_refuses_by_name(space, cli, setting, message):
    planned = cli("plan", space, "--set", setting)
    assert planned.returncode == 2 and re.search(message, planned.stderr)


@pytest.mark.slow
def test_plan_counts_boxes_and_images(space, cli):
    data = json.loads(cli("plan", space, "--json").stdout)["data"]
    assert data["sizes"] == {"train": 13, "validation": 3, "test": 4}
    assert sum(map(sum, data["counts"].values())) == 36
    assert re.search(r"Images +13 +3 +4", cli("plan", space).stdout)
    assert (
        json.loads(cli("plan", space, "--estimate", "--json", "--set", "final.corruptions.names=fog").stdout)[
            "estimate"
        ]["search_seconds"]
        > 20
    )


def test_a_saved_spec_reads_back_and_coco_is_a_folder_to_a_classifier(tmp_path):
    spec = load_spec(SPACE | {"data": {"source": "coco"}})
    (tmp_path / "spec.yaml").write_text(dump_spec(spec))
    assert load_spec(tmp_path / "spec.yaml").model_dump() == spec.model_dump()
    assert (spec.data.source, spec.train.crop, spec.final.attacks) == ("coco", False, ())
    assert load_spec(TINY | {"data": {"source": "coco"}}).data.source.endswith("/coco")


@pytest.mark.slow
def test_a_classifier_runs_without_pycocotools_and_a_detector_asks_for_it(space, tmp_path):
    program = f"""
import sys
sys.modules["pycocotools"] = None
import raysearch
assert not raysearch.run({TINY!r}, {str(tmp_path / "a")!r}, in_process=True).unfinished
try:
    raysearch.run({str(space)!r}, {str(tmp_path / "b")!r}, in_process=True)
except raysearch.InputError as error:
    print(error)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert "needs pycocotools" in ended.stdout and "[detection]" in ended.stdout, ended.stderr
