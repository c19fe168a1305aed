import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from services import serving

from textknn import Index

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
SCRIPT = "<script>window.ran = 1</script>"
IMAGE = '<img src="x" onerror="window.ran = 1">'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("page") / "page.db") as index:
        index.add(["🎉🎉 Claim your PRIZE today", f"{SCRIPT} walrus"], ["spam", SCRIPT])
        index.add([f"lunch at {hour}" for hour in range(8)], ["ham"] * 8)
    with serving("serve", "--db", index.path, "--port", 0) as server:
        server.db = index.path
        yield server


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def page(browser, server):
    with browser.new_page() as page:
        requested, errors = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors
    assert all(url.startswith(f"{server.url}/") for url in requested)


def classify(page, text):
    page.get_by_label("Text").fill(text)
    page.get_by_role("button", name="Classify").click()


def correct(page, label):
    page.get_by_label("Right label").fill(label)
    page.get_by_role("button", name="Save").click()


def test_label_confidence_and_marked_neighbours(page, server):
    page.goto(server.link)
    classify(page, "a prize to claim")
    expect(page.locator("#label")).to_have_text("spam")
    expect(page.locator("#confidence")).to_contain_text("% confidence")
    expect(page.locator("#neighbors div")).to_have_text("🎉🎉 Claim your PRIZE today")
    expect(page.locator("mark")).to_have_text(["Claim", "PRIZE"])

    classify(page, "lunch")
    expect(page.locator("#neighbors tr:visible")).to_have_count(5)
    page.get_by_role("button", name="Show all").click()
    expect(page.locator("#neighbors tr:visible")).to_have_count(8)

    classify(page, "zebra")
    expect(page.locator("#label")).to_have_text("unsure")


def test_markup_stays_text_and_the_link_allows_corrections(page, server):
    page.goto(server.link)
    classify(page, f"{SCRIPT} {IMAGE} walrus")
    expect(page.locator("#label")).to_have_text(SCRIPT)
    expect(page.locator("#neighbors td").first).to_have_text(SCRIPT)
    expect(page.locator("#neighbors div").first).to_have_text(f"{SCRIPT} walrus")

    page.get_by_label("Text").fill("edited since, but not classified")
    correct(page, IMAGE)
    expect(page.locator("#saved")).to_have_text(f"Saved as {IMAGE}.")
    expect(page.locator("#label")).to_have_text(IMAGE)
    assert page.locator("body script, body img").count() == 0
    assert page.evaluate("window.ran") is None
    assert "token" not in page.url
    with Index(server.db) as index:
        assert index.forget([f"{SCRIPT} {IMAGE} walrus"]) == 1


def test_without_the_link_it_asks_for_the_token(page, server):
    page.goto(server.url)
    classify(page, "narwhal")
    expect(page.get_by_role("alert")).to_contain_text("token")
    page.get_by_label("Token").fill(server.link.partition("#token=")[2])
    page.get_by_role("button", name="Use token").click()
    correct(page, "whale")
    expect(page.locator("#label")).to_have_text("whale")
    expect(page.get_by_role("alert")).to_be_hidden()
