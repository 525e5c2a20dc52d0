"""The HTML report in a real browser."""

import io
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from raysearch.report import write_up
from raysearch.selection.rule import select
from tests.report.browser import chromium
from tests.report.made_up import analysis_tables

NAME = "</script><script>alert(1)</script> <b>a|b</b> 50%_x %{x} &amp;"
LONG = "patch_gaussian_then_balanced_spectrum_with_a_longer_warm_up_no_"
MISPLACED_TEXT = Path(__file__).with_name("misplaced_text.js").read_text()


@pytest.fixture(scope="module")
def run(simulated, space):
    """Twelve families, most with names of 66 letters, and every part that a report can have."""
    large = {"patch_gaussian": {"width": list(range(1, 17)), "sigma": [0.123456789, 0.9]}}
    steps = [[{"cutout": {"width": 31}}, {"bass": {}}], [{"autoaugment": {"policy": "imagenet"}}]]
    families = {
        NAME: space["families"]["noise"],
        f"{LONG}000": {"augment": [large]},
        f"{LONG}001": {"augment": steps},
    }
    families |= {f"{LONG}{width:03}": {"augment": [{"cutout": {"width": width}}]} for width in range(2, 11)}
    attacks = "final.attacks=[{name: autoattack, eps: [1/255, 2/255, 32/255]}]"
    more = (f"data.shifted={{{LONG}: a, night: b}}", "selection.corruptions={severities: 3}", attacks)
    spec, manifest, tables = simulated(*more, keys={"name": NAME, "families": families})
    Image.new("RGB", (64, 8)).save(png := io.BytesIO(), "png")
    tables["samples"] = tables["selection"][["family", "config_id", "label"]].assign(png=png.getvalue())
    maps = analysis_tables(tables["summary"][1:3])
    return (
        spec,
        manifest,
        tables | maps | {"band_accuracy": analysis_tables(tables["summary"])["band_accuracy"]},
    )


@pytest.fixture(scope="module")
def page(run, tmp_path_factory):
    file = tmp_path_factory.mktemp("report") / "report.html"
    file.write_text(write_up(*run).files["report.html"], encoding="utf-8")
    with chromium() as browser:
        page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        page.events = []
        page.on("request", lambda request: request.url == file.as_uri() or page.events.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda found: page.events.append(found))
        page.goto(file.as_uri())
        page.wait_for_selector("body.drawn")
        yield page


def shown(page):
    return page.eval_on_selector_all(
        "#z-picks tr",
        "rows => rows.map(row => [row.dataset.id, !row.querySelector('.warning'), row.matches('.chosen')])",
    )


def picked(run, z):
    picks = select(run[2]["trials"], z, run[0].selection.metric)
    picks["overall"] &= picks["meets_minimum"]
    return picks[["config_id", "meets_minimum", "overall"]].values.tolist()


def test_every_chart_draws_with_no_request_or_error(page):
    assert page.locator(".plot").count() == page.locator(".plot .cartesianlayer").count() == 19
    assert page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)") == [64] * 13
    assert page.events == []


def test_the_slider_agrees_with_the_rule(page, run):
    slider, seen = page.locator("#z-slider"), []
    low, high = (float(slider.get_attribute(end)) for end in ("min", "max"))
    for step in range(5):
        z = round(low + (high - low) * step / 4, 2)
        slider.fill(f"{z:g}")
        seen.append(shown(page))
        assert seen[-1] == picked(run, f"{z}%")
    assert seen[0] != seen[2] != seen[4]

    exactly = run[2]["selection"]["clean_accuracy"].iloc[1] * 100
    for z in (exactly, exactly + 0.001):
        page.fill("#z-number", str(z))
        assert shown(page) == picked(run, f"{z}%")
    page.click("#z-reset")
    assert shown(page) == picked(run, run[0].selection.min_clean_accuracy)
    assert page.events == []


def test_a_z_that_cannot_be_is_refused_in_words(page):
    page.fill("#z-number", "101")
    assert "Z must be from 0 to 100%" in page.inner_text("#z-problem")
    page.click("#z-reset")
    assert page.inner_text("#z-problem") == ""


def test_a_click_on_the_legend_hides_a_family(page):
    entry, traces = page.locator("#tradeoff .key button").last, page.locator("#tradeoff .scatterlayer .trace")
    before = traces.count()
    entry.click()
    expect(traces).to_have_count(before - 1)
    entry.click()
    expect(traces).to_have_count(before)


def test_a_double_click_leaves_the_axes_alone(page):
    plot = page.locator("#tradeoff .plot")
    before = plot.evaluate("plot => plot.layout.xaxis.range")
    plot.dblclick()
    plot.evaluate("plot => Plotly.redraw(plot)")
    assert plot.evaluate("plot => plot.layout.xaxis.range") == before and before[0] > 0


def test_a_name_stays_text(page):
    assert page.title().startswith(NAME)
    assert NAME in page.locator("#figures td span").all_text_contents()
    assert NAME in page.locator("#z-picks").text_content()
    assert page.locator(".legendtext").all_text_contents().count(NAME) == 6


@pytest.mark.parametrize(("width", "media"), [(1280, "screen"), (1280, "print"), (390, "screen")])
@pytest.mark.slow
def test_no_text_is_clipped_or_overlaps(page, width, media):
    # A printer gets the screen's charts, scaled down to the 690 px between the margins of A4.
    page.add_style_tag(content="@media print { body { width: 690px } }")
    page.mouse.move(0, 0)  # off the charts, whose hover labels lie over other text
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 800})
    if media == "screen":
        # The page sets the viewBox when Plotly has finished drawing at the new width.
        drawn = (
            "plot => Math.abs(plot.querySelector('.main-svg').viewBox.baseVal.width - plot.clientWidth) < 2"
        )
        page.wait_for_function(f"[...document.querySelectorAll('.plot')].every({drawn})")
    assert page.evaluate(MISPLACED_TEXT) == []
    assert page.evaluate("document.body.scrollWidth") <= (690 if media == "print" else width)
    last_of_32 = "document.querySelector('details tbody tr:nth-child(32)').checkVisibility()"
    assert page.evaluate(last_of_32) == (media == "print")


def test_without_javascript_the_page_says_what_is_missing(page):
    plain = page.context.browser.new_page(offline=True, java_script_enabled=False)
    plain.goto(page.url)
    text = plain.inner_text("body")
    plain.close()
    assert "JavaScript is off" in text and text.count("This chart needs JavaScript.") == 19
