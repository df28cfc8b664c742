"""`report.html` in real browsers."""

import dataclasses
import io
import os
import shutil
import time

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import binomtest

from keras_jump.workflow.checking import identities
from keras_jump.workflow.checking.dataset import Split
from keras_jump.workflow.console import Console
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.opening import read_labelled
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table import Table
from keras_jump.workflow.result import Result
from keras_jump.workflow.review.corrections import REMOVED, by_split, corrected, read_all
from keras_jump.workflow.review.gallery import Part
from keras_jump.workflow.review.page import MOST_HELD, Page

webdriver = pytest.importorskip("selenium.webdriver")
CLASSES = ["<b>x</b>", "=1+1", '</script><img src=x onerror="document.title=1">', "é"]
KEYS = webdriver.Keys
DENY_STORAGE = "Object.defineProperty(window, 'localStorage', {get() { throw new DOMException('', 'SecurityError') }})"
chromium_only = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


def chromium(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in flags.split() + (["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    return webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver")))


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def browser(request, tmp_path_factory):
    start, program = {"chromium": (chromium, "chromedriver"), "firefox": (firefox, "geckodriver")}[request.param]
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    with start(downloads := tmp_path_factory.mktemp("downloads")) as driver:
        driver.set_window_size(1300, 1000)
        yield Reader(driver, downloads)


@dataclasses.dataclass
class Reader:
    """What a person does with the page."""

    driver: object
    downloads: object

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def one(self, selector):
        until(lambda: self.all(selector))
        return self.all(selector)[0]

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return self.driver.execute_script(script, selector)

    def open(self, path=None):
        self.driver.get(path.as_uri()) if path else self.driver.refresh()
        self.one("#review[aria-busy=false]")

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def click(self, selector):
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", node := self.one(selector))
        node.click()

    def decided(self):
        return int(self.texts("#queues [value=decided] span")[0])

    def download(self):
        (file := self.downloads / "corrections.csv").unlink(missing_ok=True)
        self.click("#download")
        until(lambda: file.exists() and file.stat().st_size)
        return file


def until(condition):
    assert any(condition() or time.sleep(0.05) for _ in range(200))


def labelled(content, names=CLASSES):
    place = np.arange(len(content))
    ids = np.array([f"@a,{n}.png" for n in place], object)
    return identities.identified(Samples(ids, np.array(names, object)[place % len(names)], content))


def rows(size=400, names=CLASSES):
    return labelled(Table(pd.DataFrame({"<b>": [f"<script>{row}" for row in range(size)]})), names)


def write_page(
    path, samples, *, settled=(), removed=None, drawn=(), run="", share=0.3, names=CLASSES, found=None, test=None
):
    """The first `share` are flagged, and the next class is suggested for each."""
    place = np.arange(size := len(samples))
    issue = (place < share * size) & ~np.isin(place, settled)
    suggested = np.array(names, object)[(pd.Index(names).get_indexer(samples.labels) + issue) % len(names)]
    report = pd.DataFrame({"id": samples.ids, "given_label": samples.labels, "predicted_label": suggested})
    report = report.assign(label_quality=place / size, is_label_issue=issue).join(identities.identity_columns(samples))
    if len(drawn):
        report["spot_order"] = pd.Index(drawn).get_indexer(place)
    report = report.assign(**{"is_outlier": False, "copies_disagree": False, "original": place} | (found or {}))
    result = Result(path.parent, list(names), size, int(issue.sum()), 0.3, 0.9)
    parts = [Part(Split(samples, np.isin(place, settled), removed), report)]
    if test:
        own = report.head(len(test)).assign(
            id=test.ids, **identities.identity_columns(test), original=place[: len(test)]
        )
        parts.append(Part(Split(test, np.zeros(len(test), bool)), own.assign(is_outlier=False, spot_order=-1)))
    history = {"loss": [2, 1, 0.5], "trusted": [1, 1, 1]}
    Page("<i>", result, parts, history, {"Data": "<u>"}, ["<s>"], f"{path}{run}").write(path)
    return path


def decisions_in(file, samples):
    after, confirmed = corrected(samples, read_all([file], samples), [])
    return {int(row): after.labels[row] for row in np.flatnonzero(confirmed)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def test_a_reader_filters_decides_and_downloads(browser, path):
    browser.open(write_page(path, samples := rows(), settled=[399]))
    assert browser.texts("#noise-rate, #flagged, #queues [value=flagged] span") == ["30.0%", "120", "120"]
    assert not browser.all("b, i, u, s, img") and browser.driver.title == "Label report: <i>"
    assert len(browser.all("polyline")) == 2 and len(browser.all("#confusions button")) == 4

    browser.click("#classes [data-given='=1+1']")
    assert set(browser.texts("#gallery .keep span")) == {"=1+1"}
    assert browser.texts("#gallery dd")[:2] == ["<script>1", "<script>5"]
    browser.click("article:nth-child(1) .accept")
    webdriver.ActionChains(browser.driver, duration=0).double_click(browser.one("article:nth-child(2) .keep")).perform()
    browser.click("article:nth-child(3) .other")
    browser.click("#choices li:last-child")
    browser.click("article:nth-child(4) .accept")
    browser.click("article:nth-child(1) .accept")  # Choosing a label again keeps it.
    browser.click("article:nth-child(4) .clear")
    browser.click("article:nth-child(5) .remove")
    browser.open()
    assert browser.texts("#download") == ["Download corrections (5)"]
    file = browser.download()
    assert browser.driver.name != "chrome" or not browser.driver.get_log("browser")

    assert '"\'=1+1"' in file.read_text("utf-8")
    moved = dataclasses.replace(samples.where(np.arange(400) > 0), ids=np.arange(399))
    assert decisions_in(file, moved) == {0: CLASSES[2], 4: "=1+1", 8: "é", 16: REMOVED, 398: "é"}


def test_one_key_decides_a_card_and_one_takes_it_back(browser, path):
    browser.open(write_page(path, samples := rows()))
    browser.press(KEYS.TAB, KEYS.ENTER, "ak", "r", "4", "a", "u", KEYS.RIGHT)
    browser.press("c", KEYS.DOWN, KEYS.DOWN, KEYS.ESCAPE)  # Looking through the classes decides nothing.
    assert browser.decided() == 4
    browser.press("c", "@new", KEYS.ENTER)  # Nor does a name that no class has.
    assert browser.decided() == 4
    browser.press(KEYS.DOWN, KEYS.ENTER, "c", "NEW", KEYS.ENTER)
    expected = {0: "=1+1", 1: "=1+1", 2: REMOVED, 3: "é", 5: "@new", 6: "@new"}
    assert decisions_in(browser.download(), samples) == expected
    browser.click("#accept-shown")
    assert browser.decided() == 48
    browser.click("#undo")
    assert browser.decided() == 6


@chromium_only
def test_decisions_on_the_page_of_an_earlier_release_are_taken_over(browser, path):
    browser.open(write_page(path, rows(8)))
    browser.driver.execute_script("localStorage.setItem(arguments[0], '[[\"@a,1.png\", 3]]')", f"keras-jump {path}")
    browser.open()
    assert browser.texts("#gallery [aria-pressed=true]") == ["é"]


def test_two_tabs_keep_each_others_decisions(browser, path):
    browser.open(write_page(path, rows()))
    first = browser.driver.current_window_handle
    browser.driver.switch_to.new_window("tab")
    browser.open(path)
    browser.click("article:nth-child(20) .keep")
    second = browser.driver.current_window_handle
    browser.driver.switch_to.window(first)
    browser.press(KEYS.TAB, KEYS.ENTER, "a" * 10)
    browser.driver.switch_to.window(second)
    until(lambda: browser.decided() == 11)
    browser.driver.close()
    browser.driver.switch_to.window(first)
    browser.open()
    assert browser.decided() == 11


@pytest.mark.slow
def test_decisions_outlast_a_rerun_and_earlier_ones_can_be_changed(browser, path):
    browser.open(write_page(path, samples := rows()))
    browser.press(KEYS.TAB, KEYS.ENTER, "ar", "a")
    browser.download()
    browser.press(KEYS.RIGHT)
    for card in (4, 40):
        browser.click(f"article:nth-child({card}) .keep")
    # The next run has the download, with the third decision edited by hand, and no longer flags the 40th.
    labels, gone = np.array([CLASSES[1], "", CLASSES[0], *samples.labels[3:]], object), np.arange(400) == 1
    kept = dataclasses.replace(samples, labels=labels).where(~gone)
    browser.open(write_page(path, kept, settled=[0, 1], removed=samples.where(gone), run="2", share=0.01))
    expected = {0: CLASSES[1], 1: REMOVED, 2: CLASSES[0], 3: "é", 39: "é"}
    assert decisions_in(browser.download(), samples) == expected
    browser.click("#queues [value=decided]")
    assert browser.texts("#gallery dd") == [f"<script>{row}" for row in (0, 2, 3, 1)]
    browser.click("article:nth-child(4) .keep")
    browser.click("article:nth-child(1) .remove")
    browser.open()
    assert decisions_in(browser.download(), samples) == expected | {0: REMOVED, 1: CLASSES[1]}
    browser.open(write_page(path.with_name("other.html"), samples))
    assert browser.decided() == 0


@chromium_only
@pytest.mark.slow
def test_without_storage_the_page_says_so_and_a_reload_loses_nothing(browser, path):
    denial = browser.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": DENY_STORAGE})
    browser.open(write_page(path, rows()))
    assert browser.one("#unstored").is_displayed()
    browser.press(KEYS.TAB, KEYS.ENTER, "ak")
    browser.open()
    browser.driver.execute_cdp_cmd("Page.removeScriptToEvaluateOnNewDocument", denial)
    assert browser.decided() == 2


@pytest.mark.slow
def test_after_back_the_filter_and_the_cards_agree(browser, path):
    browser.open(write_page(path, rows()))
    browser.click("#classes [data-given='é']")
    browser.open(write_page(path.with_name("other.html"), rows(8)))
    browser.driver.back()
    until(lambda: browser.texts("#gallery .keep span") == ["é"] * 30)
    assert browser.one("#given").get_property("value") == "é"


@chromium_only
def test_the_spot_check_counts_only_cards_whose_turn_has_come(browser, path):
    samples, drawn = rows(), [300, 200, 201, 0, 202, 203, 1, 204]
    samples = dataclasses.replace(samples, labels=np.where(np.arange(400) == 300, "é", samples.labels))
    browser.open(write_page(path, samples, settled=[300], drawn=drawn))
    browser.press(KEYS.TAB, KEYS.ENTER, "aa")
    assert browser.texts("#spot-rate") == ["100.0%"] and "1 of 1 " in browser.texts("#spot-result")[0]
    browser.click("#queues [value=spot]")
    assert browser.texts("#gallery dd") == [f"<script>{row}" for row in drawn]
    assert not any(browser.texts("#gallery .chance, #gallery .accept span"))
    browser.click("article:nth-child(2) .keep")
    browser.press(KEYS.RIGHT, "r", "k")
    low, high = binomtest(2, 4).proportion_ci(method="wilson")
    assert browser.texts("#spot-rate, #spot-interval") == [f"95% interval {low:.1%} to {high:.1%}", "50.0%"]
    assert "out of turn: 1." in browser.one("#spot-result").text


@chromium_only
def test_a_large_set_makes_a_small_page_that_offers_every_flagged_sample(browser, path):
    samples = labelled(Array(np.arange(100_000)))
    pictures = type("Pictures", (Array,), {"view": lambda *_: Image.new("RGB", (40, 30), "red")})
    browser.open(write_page(path, dataclasses.replace(samples, content=pictures(np.arange(100_000)))))
    assert path.stat().st_size < 3e6 and len(browser.all("#gallery img")) == 48
    assert browser.one("#gallery img").get_property("naturalWidth") == 40
    browser.click("#more")
    browser.click("#accept-shown")
    assert "96 of 30,000" in browser.one("#extent").text and browser.decided() == 96


@pytest.mark.slow
def test_cards_past_those_that_the_page_holds_come_from_files_beside_it(browser, path):
    names = [f"class {number}" for number in range(100)]
    write_page(path, rows(3000, names), share=0.9, names=names)
    browser.open(write_page(path, rows(MOST_HELD + 400, names), share=1, names=names))
    browser.click("#classes [data-given='class 7']")
    until(lambda: browser.texts("#gallery dd") == [f"<script>{row}" for row in range(7, 2400, 100)])
    assert len(list(path.parent.glob("report_files/*"))) == 9


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.slow
def test_a_photo_can_be_seen_large(browser, tmp_path, stored):
    Image.new("RGB", (1600, 1066), "red").save(photo := io.BytesIO(), "jpeg")
    for name in "ab":
        (folder := tmp_path / "my #1 photos" / name).mkdir(parents=True)
        (folder / "50%.jpg").write_bytes(photo.getvalue())
    data = pd.DataFrame({"image": photo.getvalue(), "label": ["a", "b"]}) if stored else folder.parent
    samples = identities.identified(read_labelled(data, None, [])[0].inspected(Console(False)))
    browser.open(write_page(tmp_path / "report.html", samples, names=["a", "b"]))
    browser.click("#gallery .view")
    until(lambda: browser.one("#large img").get_property("naturalWidth") == (1200 if stored else 1600))
    assert browser.one("#large img").size["height"] > 500
    shutil.rmtree(tmp_path / "report_files" if stored else folder.parent)
    browser.open(shutil.copy(tmp_path / "report.html", tmp_path / "copy.html") and tmp_path / "copy.html")
    browser.click("#gallery .view")
    assert "A reduced copy" in browser.one("#large .cut").text


@chromium_only
def test_a_card_names_its_row_of_the_file_and_shows_every_column_and_all_text(browser, tmp_path):
    text = "many words " * 500 + "the end"
    table = pd.DataFrame(np.eye(8, 30)).add_prefix("x").assign(note=text, label=["a", "b"] * 4)
    (tmp_path / "t.csv").write_text("A title\n\n" + table.to_csv(index=False).replace(",a\n", ",a\n\n", 1))
    samples = identities.identified(read_labelled(tmp_path / "t.csv", None, [])[0])
    browser.open(write_page(tmp_path / "report.html", samples, names=["a", "b"]))
    assert browser.texts("#gallery .id") == [f"row {row} of t.csv" for row in (4, 6, 7)]
    assert browser.texts("#gallery dd")[0].endswith("…") and browser.texts("#gallery .cut")[0] == "Show all 31 columns"
    browser.click("#gallery .cut")
    assert browser.one("#large dd").text == text and len(browser.all("#large dd")) == 31


@chromium_only
@pytest.mark.parametrize("width", [1300, 390])
@pytest.mark.slow
def test_long_class_names_leave_the_figures_in_sight(browser, path, width):
    names = [f"balance_not_updated_after_cheque_or_cash_deposit_{number}" for number in range(77)]
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.open(write_page(path, rows(400, names), names=names))
    script = "return [...document.querySelectorAll('html, .scroll')].map((own) => own.scrollWidth - own.clientWidth)"
    hidden = browser.driver.execute_script(script)
    browser.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert hidden == [0, 0, 0]


def test_copies_off_topic_samples_and_test_labels_are_decided_too(browser, path):
    samples, test, place = rows(40), rows(2), np.arange(40)  # Both test samples are copies of training samples.
    found = {
        "original": np.where(place == 31, 30, place),
        "copies_disagree": place // 2 == 15,
        "is_outlier": place == 35,
    }
    browser.open(write_page(path, samples, found=found, test=test))
    browser.click("#queues [value=copies]")
    assert browser.texts("#gallery .finding")[:4] == [
        f"Same as @a,31.png, which is labelled {CLASSES[3]}.",
        f"Same as @a,30.png, which is labelled {CLASSES[2]}.",
        "Same as test set: @a,0.png.",
        "Same as @a,0.png.",
    ]
    browser.click("#queues [value=offTopic]")
    browser.click("#gallery .remove")
    browser.click("#queues [value=test]")
    browser.click("#gallery .accept")
    for_training, for_test = by_split(read_all([browser.download()], samples), samples, test, [])
    after, decided = corrected(samples, for_training, [])
    assert after.labels[decided].tolist() == [REMOVED] and decided[35]
    after, decided = corrected(test, for_test, [], CLASSES)
    assert after.labels[decided].tolist() == [CLASSES[1]] and decided[0]
