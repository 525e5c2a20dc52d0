"""`raysearch report` at COCO's size: three detectors on 5,000 images of 80 classes, with made-up matches.

`BENCHMARK_BEFORE` names a checkout of an earlier version, which then reports on the smaller run too.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from ruamel.yaml import YAML

from benchmarks.process import fresh_process
from raysearch.evaluation.base import result_of
from raysearch.evaluation.matches import DETECTION, OBJECT, Matches
from raysearch.results.run_state import RunState
from raysearch.spec.corruptions import BENCHMARK, SEVERITIES
from raysearch.store.folder import Folder
from raysearch.store.seals import checksum, seal

IMAGES, CLASSES, OBJECTS, DETECTIONS = 5000, 80, 36_000, 100
MODELS = ("first", "second", "third")
NETS = """
import torch

class Blind(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(weight))

    def forward(self, images, targets=None):
        return [dict(boxes=torch.zeros(0, 4), scores=torch.zeros(0), labels=torch.arange(0))] * len(images)
""" + "".join(f"def {name}(num_classes): return Blind({at}.0)\n" for at, name in enumerate(MODELS))


def made_up(seed: int, images: int = IMAGES, objects: int = OBJECTS, classes: int = CLASSES) -> Matches:
    """The objects are the same for any seed. Seven in ten are found, and 3% of the rest lie on crowds."""
    fixed, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    shares = 1 / np.arange(1, classes + 1)
    truth, found = np.zeros(objects, OBJECT), np.zeros(images * DETECTIONS, DETECTION)
    for rows, source in ((truth, fixed), (found, random)):
        rows["image"] = source.integers(images, size=len(rows))
        rows["label"] = source.choice(classes, len(rows), p=shares / shares.sum())
    found["score"] = random.beta(1, 9, len(found))
    found["ignored"] = (2 ** random.integers(1, 11, len(found)) - 1) * (random.random(len(found)) < 0.03)
    seen = truth[random.random(objects) < 0.7]
    hits = found[: len(seen)]
    hits["image"], hits["label"], hits["ignored"] = seen["image"], seen["label"], 0
    hits["score"], hits["hit"] = random.beta(2, 2, len(hits)), 2 ** random.integers(1, 11, len(hits)) - 1
    return Matches(images, found[np.argsort(found["image"], kind="stable")], truth)


def raysearch(source: str, folder: Path, *arguments: str) -> tuple[float, float, float]:
    """The command's CPU seconds, seconds and peak megabytes, with the package in the checkout `source`."""
    command, started = [sys.executable, "-m", "raysearch", *arguments], time.perf_counter()
    process = subprocess.Popen(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": source}, stdout=subprocess.DEVNULL
    )
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return used.ru_utime + used.ru_stime, time.perf_counter() - started, used.ru_maxrss / 1024


def audit(source: str, folder: Path) -> None:
    """A real run, of detectors that find nothing."""
    random = np.random.default_rng(0)
    for at in range(IMAGES):
        Image.fromarray(random.integers(0, 256, (64, 64, 3), dtype=np.uint8)).save(folder / f"{at}.bmp")
    boxes = [{"image_id": at, "category_id": at % CLASSES, "bbox": [9, 9, 30, 30]} for at in range(IMAGES)]
    images = [{"id": at, "file_name": f"{at}.bmp"} for at in range(IMAGES)]
    names = [{"id": at, "name": f"class {at}"} for at in range(CLASSES)]
    (folder / "boxes.json").write_text(
        json.dumps({"images": images, "categories": names, "annotations": boxes})
    )
    (folder / "nets.py").write_text(NETS)
    settings = [
        "task=detection",
        "selection.sigmas=[0.1]",
        "final.corruptions={names: [contrast], severities: [1]}",
    ]
    arguments = [
        "audit",
        *(f"nets:{name}" for name in MODELS),
        "--data=boxes.json",
        "--in-process",
        "--out=run",
    ]
    raysearch(source, folder, *arguments, *(f"--set={setting}" for setting in settings))


def fill(run: Path, corruptions: tuple[str, ...]) -> int:
    """Ask for these corruptions, and give every cell its matches. Returns the number of cells."""
    spec = YAML().load(run / "spec.yaml")
    spec["final"]["corruptions"] |= {"names": list(corruptions), "severities": list(SEVERITIES)}
    YAML().dump(spec, run / "spec.yaml")
    manifest = json.loads((run / "manifest.json").read_text())  # As it is, for the earlier version to read.
    del manifest["sha256"]
    manifest["spec_checksum"] = checksum((run / "spec.yaml").read_bytes())
    (run / "manifest.json").write_text(json.dumps(manifest | {"sha256": seal(manifest)}))
    state, cells = RunState.open(Folder(run)), 0
    for model in state.finalists():
        for evaluation in state.plan.for_final_stage:
            real = state.score(model.evaluated, evaluation)
            conditions = list(real.matches) if real else [""] * (evaluation.kind == "corruption")
            if conditions:
                outcomes = {name: made_up(cells := cells + 1) for name in conditions}
                result = result_of(outcomes, **real.details if real else {})
                state.records.save_score(model.evaluated.key, evaluation.score(result))
    return cells


def compare(folder: Path) -> dict[str, float]:
    here, before = str(Path(__file__).parents[1]), os.environ.get("BENCHMARK_BEFORE")
    audit(before or here, folder)
    figures = {}
    for name, corruptions in {"few": BENCHMARK[:1], "all": BENCHMARK}.items():
        shutil.copytree(folder / "run", folder / name)
        with fresh_process() as filler:  # A child's peak memory begins at its parent's.
            cells = filler.submit(fill, folder / name, corruptions).result()
        if is_compared := before and name == "few":
            shutil.copytree(folder / name, folder / "before")
        first, second = (raysearch(here, folder, "report", name) for _ in range(2))
        figures |= {
            f"{cells} cells: the first report (CPU s)": first[0],
            f"{cells} cells: the second report (CPU s)": second[0],
            f"{cells} cells: the second against the first (%)": 100 * second[0] / first[0],
            f"{cells} cells: peak memory (MB)": first[2],
            f"{cells} cells: disk for each image of a cell (bytes)": _size(folder / name) / cells / IMAGES,
        }
        if before and is_compared:
            earlier = raysearch(before, folder, "report", "before")
            figures |= {
                f"{cells} cells: speed-up over the earlier version, in CPU time (×)": earlier[0] / first[0],
                f"{cells} cells: the same by the clock (×)": earlier[1] / first[1],
                f"{cells} cells: the earlier version's peak memory (MB)": earlier[2],
            }
    return figures


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return compare(Path(folder))
