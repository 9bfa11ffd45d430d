"""The HTML pages, in a real browser with no network."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from splade_os import SparseIndex

pytestmark = pytest.mark.slow

pytestmark = pytest.mark.one_server
HOSTILE = "</script></style><img src=x onerror=\"document.title='run'\"> [bold]cats[/x] \x1b[31m {{ 1 + 1 }} & zebra"
LIT = "rgb(255, 215, 94)"


@pytest.fixture
def show(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*quiet, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, requests = browser.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))

        def show(file):
            page.goto((tmp_path / file).as_uri())
            assert page.locator("img, script").count() == 0
            return page

        yield show
        assert all(url.startswith("file:") and url.endswith(".html") for url in requests)


@pytest.fixture
def index(client, name, encoder):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add(
        [{"id": "<i>1", "text": HOSTILE}, {"id": 2, "text": "river ☃"}, {"id": 3, "text": "☃"}, {"id": 4, "n": 1}]
    )
    return index


def test_an_explanation_keeps_text_as_text_and_lights_up_words(cli, index, show):
    output = cli("explain", index.name, HOSTILE, "<i>1", "--html", "why.html")
    assert "\x1b" not in output
    page = show("why.html")
    assert page.locator(".query p").text_content() == page.locator(".document p").text_content() == HOSTILE
    assert "<i>1" in page.locator("h1").text_content()
    page.locator("tr", has=page.get_by_text("zebra", exact=True)).hover()
    lit = page.eval_on_selector_all(
        ".text span", f"all => all.filter(s => getComputedStyle(s).backgroundColor == '{LIT}').map(s => s.textContent)"
    )
    assert lit == ["zebra", "zebra"]
    assert "<img" not in index.explain(HOSTILE, "<i>1")._repr_html_()


def test_an_expansion(cli, toy, show):
    assert "\x1b" not in cli("expand", HOSTILE, "--model", toy, "--html", "terms.html")
    assert show("terms.html").locator(".text").text_content() == HOSTILE


def test_the_report_on_an_index(cli, index, show):
    report = cli("inspect", index.name, "--html", "report.html", "--json")
    assert (report["documents"], report["with_vector"], report["empty_vectors"]) == (4, 3, 1)
    assert sum(report["terms_per_document"].values()) == 3
    assert 0 < report["unknown_share"] < 0.1
    assert "</script></style><img" in show("report.html").locator("table").last.text_content()
    assert "longest postings" in cli("inspect", index.name)
