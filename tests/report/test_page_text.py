"""Class names, commands and a failure's cause, as a real browser lays them out."""

import numpy as np
import pytest
import torch

import raysearch
from raysearch.report import write_up
from tests.project import put
from tests.report.browser import chromium

CLASSES = (
    *("Hippopotamus", "Rhododendron", "chrysanthemum", "electrocardiogram", "golden retriever", "cardboard"),
    *("motorcyclist", "refrigerator", "thunderstorm", "Tomato___Spider_mites_Two_spotted"),
)
CAUSE = f"RuntimeError: {'a layer does not fit its input, ' * 12}so set data.image_size."
LAYOUTS = [(1280, "screen"), (900, "screen"), (390, "screen"), (690, "print")]
BROKEN_WORDS = """([selector, pattern]) => {
  const broken = [];
  for (const element of document.querySelectorAll(selector)) {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      for (const word of walker.currentNode.data.matchAll(new RegExp(pattern, "g"))) {
        const range = document.createRange();
        range.setStart(walker.currentNode, word.index);
        range.setEnd(walker.currentNode, word.index + word[0].length);
        if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(word[0]);
      }
    }
  }
  return broken;
}"""


class ByLevel(torch.nn.Module):
    def forward(self, images):
        return -200 * (images.mean((1, 2, 3))[:, None] - (torch.arange(10) * 20 + 35) / 255).abs()


@pytest.fixture(scope="module")
def page():
    with chromium() as browser:
        page = browser.new_page(offline=True, java_script_enabled=False)  # The charts take long to draw.
        page.set_default_timeout(120_000)
        yield page


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """At night, every image looks like the next class."""
    folder = tmp_path_factory.mktemp("audit")
    random = np.random.default_rng(0)
    for name, lowest in (("photos", 30), ("night", 50)):
        for label, class_name in enumerate(sorted(CLASSES)):
            for number in range(4):
                pixels = random.integers(lowest, lowest + 11, (16, 16, 3)) + 20 * label
                put(folder / name / class_name / f"{number}.png", pixels.astype(np.uint8))
    final = "final={corruptions: {names: [brightness, fog], severities: [3]}, attacks: []}"
    overrides = [final, "selection.sigmas=0.1", f"data.shifted.night={folder / 'night'}"]
    options = {"mean": [0], "std": [1], "out": str(folder / "run"), "overrides": overrides}
    raysearch.audit(ByLevel().eval(), str(folder / "photos"), in_process=True, **options)
    return folder / "run" / "report.html"


@pytest.fixture(scope="module")
def failed(simulated, tmp_path_factory):
    """One configuration fails, in a family of so many that its table would be folded."""
    families = {"noise": {"augment": [{"patch_gaussian": {"width": list(range(1, 33)), "sigma": 0.3}}]}}

    def status(trial):
        return "failed" if trial["label"].startswith("W 8,") else "completed"

    z = "selection.min_clean_accuracy=99.9%"
    spec, manifest, tables = simulated(z, keys={"families": families}, status=status, final=False)
    tables["trials"].loc[tables["trials"]["status"] == "failed", "error"] = CAUSE
    file = tmp_path_factory.mktemp("failed") / "report.html"
    written = write_up(spec, manifest, tables, location="runs/birds-of-the-north")
    file.write_text(written.files["report.html"], encoding="utf-8")
    return file


def lay_out(page, width, media):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 800})


def test_class_names_stay_whole(page, audited):
    page.goto(audited.as_uri())
    assert all(name in page.text_content("#what-fails") for name in CLASSES)
    for width, media in LAYOUTS:
        lay_out(page, width, media)
        assert page.evaluate(BROKEN_WORDS, ["#what-fails", "[A-Za-z]+"]) == [], width
        assert page.evaluate("document.body.scrollWidth") <= width


def test_commands_keep_their_flags_whole_and_print_in_black(page, failed):
    page.goto(failed.as_uri())
    assert any("--set" in command for command in page.locator("code").all_text_contents())
    for width, media in [*((width, "screen") for width in range(390, 700, 10)), (690, "print")]:
        lay_out(page, width, media)
        assert page.evaluate(BROKEN_WORDS, ["code", r"\S*-\S*"]) == [], width
    colours = page.eval_on_selector_all("code", "all => all.map(code => getComputedStyle(code).color)")
    assert set(colours) == {"rgb(0, 0, 0)"}


@pytest.mark.parametrize("part", ["#verdict", "#next-steps"])
def test_a_failure_gives_its_whole_cause_and_leads_to_its_row(page, failed, part):
    lay_out(page, 1280, "screen")
    page.goto(failed.as_uri())
    assert CAUSE in page.inner_text(part)
    page.locator(f"{part} a").first.click()
    row = page.locator("tr:target")
    assert "W 8," in row.inner_text() and CAUSE in row.inner_text()
    assert 0 <= row.bounding_box()["y"] < 700
