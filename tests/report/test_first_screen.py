"""The verdict fits one screen of a laptop, in few words."""

import json
import re

import pytest

from raysearch.report import write_up
from raysearch.spec import load_spec
from tests.report.browser import chromium
from tests.report.made_up import set_test_results

pytestmark = pytest.mark.slow
FAMILIES = {"patch_gaussian": {"augment": [{"patch_gaussian": {"width": 16, "sigma": 0.3}}]}}
PLAIN, ROBUST = ({"clean": 0.9, "gaussian": own, "corruption": own} for own in (0.6, 0.7))
SETTINGS = ("final.attacks=[]", "selection.min_clean_accuracy=50%")


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def search(simulated, *overrides, results=ROBUST):
    run = simulated(*SETTINGS, *overrides, keys={"families": FAMILIES})
    set_test_results(run[2], "baseline", **PLAIN)
    set_test_results(run[2], "patch_gaussian", **results)
    return run


def audit(simulated):
    _, manifest, tables = search(simulated)
    summary = tables["summary"].assign(reference=True, config_id=None)
    empty = {name: tables[name][:0] for name in ("trials", "selection", "configurations", "epochs")}
    references = {family: {"file": f"{family}.pt2"} for family in summary["family"]}
    manifest.data.fingerprints = {"test": ""}
    spec = load_spec({"data": {"source": "cifar10"}, "references": references})
    return spec, manifest, tables | empty | {"summary": summary}


def detector(simulated):
    spec, manifest, tables = search(simulated, "seeds=[0, 1, 2]")
    tables["summary"]["map50"] = 0.8
    return spec.model_copy(update={"task": "detection"}), manifest, tables


@pytest.mark.parametrize(
    ("make", "decision"),
    [
        (lambda simulated: search(simulated, "seeds=[0, 1, 2]"), "use"),
        (search, "promising"),
        (lambda simulated: search(simulated, results=PLAIN), "keep_baseline"),
        (lambda simulated: search(simulated, "selection.min_clean_accuracy=99%"), "none"),
        (audit, "use"),
        (detector, "use"),
    ],
)
def test_the_decision_the_figures_and_the_command_need_no_scrolling(
    simulated, browser, tmp_path, make, decision
):
    written = write_up(*make(simulated), location="/home/user/project/runs/my_images")
    (file := tmp_path / "report.html").write_text(written.files["report.html"], encoding="utf-8")
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
    page.goto(file.as_uri(), timeout=120_000)
    page.wait_for_selector("body.drawn", timeout=120_000)

    found = json.loads(written.files["results/verdict.json"])
    assert (found["decision"], found["headline"]) == (decision, page.inner_text("h1"))
    assert written.verdict[0] == found["headline"] and len(written.verdict) <= 8
    for part in ("h1", ".tile", ".command code", ".plot"):
        boxes = [each.bounding_box() for each in page.locator(f"#verdict {part}").all()]
        assert boxes and all(box["y"] + box["height"] <= 800 for box in boxes), part
    assert page.locator("h2").first.bounding_box()["y"] > 780
    prose = " ".join(page.locator("header, #verdict :is(h1, .tile, p:not(.command)), nav").all_inner_texts())
    assert len(re.findall(r"[^\W\d]{2,}", prose)) < 80
    page.close()
