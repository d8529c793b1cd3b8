"""The report, opened from disk in a real browser."""

import json
import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.expected_conditions import staleness_of
from selenium.webdriver.support.ui import Select, WebDriverWait

from starnet_d2 import StarNetPredictor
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


class Page:
    def __init__(self, browser, folder):
        self.browser = browser
        browser.get((folder / "report.html").as_uri())

    def all(self, css):
        return self.browser.find_elements(By.CSS_SELECTOR, css)

    def one(self, css):
        return self.browser.find_element(By.CSS_SELECTOR, css)

    def keys(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def drag(self, start, end):
        """Between two points, in shares of the enlarged photo."""
        frame = self.one("#stage .frame")
        (x0, y0), (x1, y1) = (
            [
                round((share - 0.5) * frame.size[side])
                for share, side in zip(point, ("width", "height"))
            ]
            for point in (start, end)
        )
        chain = ActionChains(self.browser, 20).move_to_element_with_offset(frame, x0, y0)
        chain.click_and_hold().move_by_offset(x1 - x0, y1 - y0).release().perform()

    def saved(self, folder):
        self.browser.execute_cdp_cmd(
            "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)}
        )
        self.one("#save").click()
        WebDriverWait(self.browser, 10, 0.05).until(lambda _: (folder / "labels.json").exists())
        return json.loads((folder / "labels.json").read_text())

    def is_sound(self):
        return not [
            entry for entry in self.browser.get_log("browser") if entry["level"] == "SEVERE"
        ]


def test_the_report_filters_explains_and_keeps_names_as_text(
    cli, browser, scene_supports, novel_scenes, tmp_path
):
    supports = shutil.copytree(scene_supports, tmp_path / "supports")
    (supports / "red striped").rename(supports / MARKUP)
    (tmp_path / "<").mkdir()
    query = shutil.copy(list_photos(novel_scenes)[0], tmp_path / "<" / "script><b>#%.jpg")
    queries = query, *list_photos(novel_scenes)[1:4]
    cli("detect", supports, *queries, "--output", tmp_path / "out", "--min-score", 0.1)
    found = json.loads((tmp_path / "out/detections.json").read_text())["annotations"]
    page = Page(browser, shutil.move(tmp_path / "out", tmp_path / "moved"))

    assert browser.title == "starnet_d2 report" and not page.all("b")
    assert page.one("#supports h3").text == MARKUP
    assert any(one.text.endswith("/</script><b>#%.jpg") for one in page.all("#photos figcaption"))
    assert page.one("#count").text == f"{len(found)} boxes in 4 of 4 photos"
    assert len(page.all("#photos .box")) == len(found) and len(page.all("#supports .box")) == 6
    assert all(image.get_property("naturalWidth") for image in page.all("#photos img"))
    for number in range(len(found)):
        label = page.all("#photos .label")[number]
        text = label.get_property("title")
        label.click()
        assert page.one("#editor h3").get_property("textContent").startswith(text)
        heat = "const {width, height} = arguments[0], context = arguments[0].getContext('2d');"
        heat += "const pixels = context.getImageData(0, 0, width, height).data;"
        heat += "return Math.max(...pixels.filter((_, i) => i % 4 == 3))"
        assert browser.execute_script(heat, page.one("#stage canvas")) > 100
        page.keys(Keys.ESCAPE)
        WebDriverWait(browser, 5, 0.02).until(staleness_of(label))

    Select(page.one("#class")).select_by_index(1)
    assert len(page.all("#photos .box")) == sum(one["category_id"] == 1 for one in found) > 0
    page.one("#score").send_keys(Keys.RIGHT)
    page.one("#to-supports").click()
    browser.back()
    browser.get("about:blank")
    browser.back()
    assert page.one("#threshold").text == "0.11" and page.one("#class").get_property("value") == "0"
    page.one("#score").send_keys(Keys.END)
    Select(page.one("#show")).select_by_value("empty")
    assert not page.all("#photos .box") and len(page.all("#photos figure")) == 4

    metrics = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
    assert page.one("header").value_of_css_property("position") == "static" and page.is_sound()


def test_corrections_survive_a_reload_and_teach_the_detector(
    cli, browser, scene_supports, novel_scenes, tmp_path
):
    shown = {Path(file).name for file in list_photos(scene_supports)}
    unseen = [file for file in list_photos(novel_scenes) if Path(file).name not in shown]
    queries, out = unseen[:3], tmp_path / "out"
    cli("detect", scene_supports, *queries, "--output", out, "--min-score", 0.3)
    page = Page(browser, out)
    Select(page.one("#order")).select_by_value("files")
    page.one("#photos figcaption button").send_keys(Keys.ENTER)
    page.keys("]", "x", "z", "]", "a", Keys.RIGHT, "c")  # The best box is kept, and moved.
    page.keys("j", "]", "x")
    page.drag((0.02, 0.02), (0.2, 0.2))
    page.drag((0.1, 0.1), (0.2, 0.1))
    page.keys("l", "corner", Keys.ENTER, Keys.ESCAPE)
    browser.refresh()
    page.one("#supports figcaption button").click()
    page.keys("c", Keys.ESCAPE)

    labels = page.saved(tmp_path / "downloads")
    checked, fixed, support = labels["images"]
    assert checked["checked"] and support["checked"] and not fixed["checked"]
    assert len(fixed["rejected"]) == 1 and not checked["rejected"]
    [drawn] = [one for one in labels["annotations"] if one["image_id"] == fixed["id"]]
    shares = [v / fixed[side] for v, side in zip(drawn["bbox"], ("width", "height") * 2)]
    assert shares == pytest.approx([0.12, 0.02, 0.18, 0.18], abs=0.01) and page.is_sound()

    more = ("--add", tmp_path / "downloads/labels.json", "--save", tmp_path / "better.pt")
    status, printed = cli("detect", scene_supports, *queries, "--output", out, *more)
    assert status == 0 and f"learned from {len(labels['annotations']) + 1} of your boxes" in printed
    better = StarNetPredictor.load(tmp_path / "better.pt")
    assert better.classes[-1] == "corner" and len(better.fitted.examples.supports) == 8


def test_evaluates_report_tells_right_wrong_and_missed(cli, browser, novel_scenes, tmp_path):
    cli("evaluate", novel_scenes, "--shots", 2, "--draws", 1, "--output", tmp_path)
    figures, page = json.loads((tmp_path / "results.json").read_text()), Page(browser, tmp_path)
    counts = {
        verdict: len(page.all(f"#photos .box.{verdict}"))
        for verdict in ("right", "wrong", "missed")
    }
    right = 100 * counts["right"]
    assert right / (counts["right"] + counts["missed"]) == pytest.approx(figures["recall"])
    assert right / (counts["right"] + counts["wrong"]) == pytest.approx(figures["precision"])
    page.one("#score").send_keys(Keys.END)
    Select(page.one("#show")).select_by_value("missed")
    assert len(page.all("#photos .box")) == counts["right"] + counts["missed"]
    assert page.one("#plot").get_property("naturalWidth") and page.is_sound()
