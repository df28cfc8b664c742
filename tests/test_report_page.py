"""`report.html` in a real browser."""

import os
import shutil
import time

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from keras_jump.workflow.checking import identities
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.review.corrections import corrected
from keras_jump.workflow.review.page import MOST_SHOWN, Page

webdriver = pytest.importorskip("selenium.webdriver")
if not shutil.which("chromedriver"):
    pytest.skip("needs Chromium and ChromeDriver", allow_module_level=True)
CLASSES = ["<b>x</b>", "=1+1", '</script><img src=x onerror="document.title=1">', "é"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    options, downloads = webdriver.ChromeOptions(), tmp_path_factory.mktemp("downloads")
    options.binary_location = shutil.which("chromium") or ""
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in flags.split() + (["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_window_size(1300, 1000)
        driver.downloads = downloads
        yield driver


def samples_of(report):
    samples = Samples(
        report["id"].to_numpy(object), report["given_label"].to_numpy(object), Array(report.index.to_numpy())
    )
    return identities.identified(samples)


def open_page(browser, path, size, view):
    place = np.arange(size)
    given, issue = place % 4, place < 0.3 * size
    names = np.array(CLASSES, object)
    report = pd.DataFrame({"id": [f"@a,{n}.png" for n in place], "given_label": names[given]})
    report = report.assign(predicted_label=names[(given + issue) % 4], label_quality=place / size, is_label_issue=issue)
    history = {"loss": [2, 1, 0.5], "trusted": [1, 1, 1]}
    report = report.join(identities.identity_columns(samples_of(report)))
    settled = [report["id"].iloc[-1]]
    Page("<i>", report, view, CLASSES, 0.3, 0.9, history, settled, {"Data": "<u>"}, ["<s>"], str(path)).write(path)
    browser.get(path.as_uri())
    return report


def everything(browser, selector):
    return browser.find_elements("css selector", selector)


def test_a_reader_filters_decides_and_downloads(browser, tmp_path):
    report = open_page(browser, tmp_path / "report.html", 400, lambda row: [("<b>", f"<script>{row}")])
    assert [everything(browser, f"#{name}")[0].text for name in ("noise-rate", "flagged")] == ["30.0%", "120"]
    assert not everything(browser, "b, i, u, s, img") and browser.title == "Label report: <i>"
    assert len(everything(browser, "polyline")) == 2 and len(everything(browser, "#confusions button")) == 4

    next(link for link in everything(browser, "#classes button") if link.text == "=1+1").click()
    assert {label.text for label in everything(browser, "#gallery .keep span")} == {"=1+1"}
    assert [cell.text for cell in everything(browser, "#gallery dd")[:2]] == ["<script>1", "<script>5"]
    first, second, third, fourth = everything(browser, "#gallery article")[:4]
    everything(first, ".accept")[0].click()
    everything(second, ".keep")[0].click()
    everything(third, "select")[0].click()
    everything(third, "option")[-1].click()
    for _ in range(2):  # A second click undoes the first.
        everything(fourth, ".accept")[0].click()
    browser.refresh()
    assert everything(browser, "#download")[0].text == "Download corrections (4)"
    everything(browser, "#download")[0].click()
    file = browser.downloads / "corrections.csv"
    assert any(file.exists() or time.sleep(0.1) for _ in range(100)) and not browser.get_log("browser")

    assert '"\'=1+1"' in file.read_text("utf-8")
    samples, confirmed = corrected(samples_of(report[::-1].assign(id=range(400))), [file], [])
    assert list(np.flatnonzero(confirmed[::-1])) == [1, 5, 9, 399]
    assert list(samples.labels[confirmed][::-1]) == [CLASSES[2], "=1+1", "é", "é"]


def test_a_large_set_makes_a_small_page(browser, tmp_path):
    open_page(browser, tmp_path / "report.html", 100_000, lambda row: Image.new("RGB", (40, 30), "red"))
    assert (tmp_path / "report.html").stat().st_size < 3e6 and len(everything(browser, "#gallery img")) == 48
    assert everything(browser, "#gallery img")[0].get_property("naturalWidth") == 40
    everything(browser, "#more")[0].click()
    everything(browser, "#accept-shown")[0].click()
    assert f"96 of {MOST_SHOWN}" in everything(browser, "#extent")[0].text
    assert everything(browser, "#download")[0].text.endswith("(97)")
