"""The HTML report in a real browser."""

import io
import shutil

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from raysearch.report import render
from raysearch.selection import select

NAME = "</script><script>alert(1)</script> <b>a|b</b> 50%_x %{x} &amp;"
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += ["--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def run(simulated, space):
    families = {NAME: space["families"]["noise"], "bass": space["families"]["bass"]}
    spec, manifest, tables = simulated(keys={"name": NAME, "families": families})
    Image.new("RGB", (64, 8)).save(png := io.BytesIO(), "png")
    tables["samples"] = tables["selection"][["family", "config_id", "label"]].assign(png=png.getvalue())
    return spec, manifest, tables


@pytest.fixture(scope="module")
def page(run, tmp_path_factory):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    file = tmp_path_factory.mktemp("report") / "report.html"
    file.write_text(render(*run)["report.html"], encoding="utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(offline=True)
        page.set_default_timeout(120_000)
        page.events = []
        page.on("request", lambda request: request.url == file.as_uri() or page.events.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda found: page.events.append(found))
        page.goto(file.as_uri())
        page.wait_for_selector("body.drawn")
        yield page
        browser.close()


def shown(page):
    return page.eval_on_selector_all(
        "#z-picks tr",
        "rows => rows.map(row => [row.dataset.id, !row.querySelector('.warning'), row.matches('.chosen')])",
    )


def picked(run, z):
    return select(run[2]["trials"], z)[["config_id", "meets_minimum", "overall"]].values.tolist()


def test_every_chart_draws_with_no_request_or_error(page):
    assert page.locator(".plot").count() == page.locator(".plot .cartesianlayer").count() == 8
    assert page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)") == [64] * 3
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


def test_a_name_stays_text(page):
    assert page.title().startswith(NAME)
    assert NAME in page.locator("#verdict td span").all_text_contents()
    assert NAME in page.locator("#z-picks").text_content()
    assert page.locator(".legendtext").all_text_contents().count(NAME) == 6


def test_it_fits_a_phone_and_a_sheet_of_paper(page):
    fits = "document.documentElement.scrollWidth <= innerWidth"
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 690, "height": 1000})
    assert page.evaluate(fits)
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_function(fits)
