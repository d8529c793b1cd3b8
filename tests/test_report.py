"""The report, opened from disk in a real browser."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

from starnet_d2.data.listing import list_photos

MARKUP = "<img src=x onerror=document.title=1> <!--<script> @DATA@ 猫"


@pytest.fixture
def browser(tmp_path):
    driver, chromium = shutil.which("chromedriver"), shutil.which("chromium")
    if not (driver and chromium):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in (
        "headless",
        "disable-gpu",
        "disable-background-networking",
        "disable-component-update",
        "window-size=1200,900",
    ):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_the_report_filters_explains_and_keeps_names_as_text(
    cli, browser, scene_supports, novel_scenes, tmp_path
):
    supports = shutil.copytree(scene_supports, tmp_path / "supports")
    (supports / "red striped").rename(supports / MARKUP)
    (tmp_path / "<").mkdir()
    query = shutil.copy(list_photos(novel_scenes)[0], tmp_path / "<" / "script><b>#%.jpg")
    cli(
        "detect",
        supports,
        query,
        *list_photos(novel_scenes)[1:4],
        "--output",
        tmp_path / "out",
        "--min-score",
        0.1,
    )
    found = json.loads((tmp_path / "out/detections.json").read_text())["annotations"]
    browser.get(shutil.move(tmp_path / "out", tmp_path / "moved").joinpath("report.html").as_uri())

    def select(css):
        return browser.find_elements(By.CSS_SELECTOR, css)

    assert browser.title == "starnet_d2 report" and not select("b")
    assert select("#supports h3")[0].text == MARKUP and select("#photos figcaption")[
        0
    ].text.endswith("/</script><b>#%.jpg")
    assert len(select("#photos .box")) == len(found) and len(select("#supports canvas")) == 6
    assert all(image.get_property("naturalWidth") for image in select("#photos img"))

    Select(select("#class")[0]).select_by_index(1)
    assert len(select("#photos .box")) == sum(one["category_id"] == 1 for one in found) > 0
    select("#photos .box")[-1].send_keys(Keys.ENTER)
    assert select("#evidence h3")[0].text.startswith(MARKUP)
    heat = "const pixels = arguments[0].getContext('2d').getImageData(0, 0, 8, 8).data;"
    heat += "return Math.max(...pixels.filter((_, i) => i % 4 == 3))"
    assert [
        browser.execute_script(heat, canvas) > 100 for canvas in select("#evidence canvas")
    ] == [True, True]
    select("#evidence button")[0].click()

    select("#score")[0].send_keys(Keys.END)
    assert not select("#photos .box")
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
