"""The labelling views, in real browsers at phone width."""

import contextlib
import csv
import signal

import pytest
from browsers import Tab, firefox
from helpers import invoke
from playwright.sync_api import expect
from services import TOKEN, client_for, served, serving

from textknn import Document, Index, StorageError
from textknn.labelling import Session

TOPICS = {
    "cards": "my card has not arrived by post",
    "fees": "why was this fee charged twice",
    "travel": "can I pay abroad on holiday",
}


def tickets(topic, count, start=0):
    """Each text has its topic's words, less one."""
    words = TOPICS[topic].split()
    return [
        " ".join([*words[: n % 6], *words[n % 6 + 1 :], f"ref{topic}{n}"])
        for n in range(start, start + count)
    ]


def truth(text):
    return next(topic for topic in TOPICS if f"ref{topic}" in text)


@contextlib.contextmanager
def labelling(pool, known=()):
    """An index of the known texts, and the link to a page for labelling the pool."""
    with Index() as index:
        index.add(known, map(truth, known))
        with Session(index, pool) as session, served(index, session) as server:
            yield index, f"{server.url}/#token={TOKEN}"


def stored(index):
    return {document.text: document.label for document in index.documents()}


@pytest.fixture(params=["chromium", "firefox"])
def tab(request, tmp_path):
    if request.param == "chromium":
        page = request.getfixturevalue("page")
        yield Tab(page.goto, page.keyboard.press, page.evaluate)
    else:
        with firefox(tmp_path / "profile") as tab:
            yield tab


def test_from_no_labels_by_keyboard_alone(tab):
    def step(outcome, *keys):
        """Press keys about the text on the page, wait for the outcome, and return that text."""
        text = tab.text("#item-text")
        for key in keys:
            tab.press(key)
        tab.wait_for("#queue-status", outcome)
        assert not tab.overflows()
        return text

    with labelling([f"{text} {'x' * 200}" for text in tickets("cards", 7)]) as (index, link):
        tab.goto(link)
        tab.wait_for("#item-text", "ref")
        tab.type("Cards")
        tab.press("Enter")
        tab.wait_for("dialog", "“Cards” is not a label yet")
        first = step("Saved as Cards.", "Enter")
        assert stored(index) == {first: "Cards"}

        skipped = step("Skipped.", "ArrowRight")
        second = step("Saved as Cards.", "1")
        assert skipped != second
        step("Undone.", "ArrowLeft")
        assert (tab.text("#item-text"), stored(index)) == (second, {first: "Cards"})

        step("Saved as Cards.", *"crads", "Enter", "Enter")  # The dialog offers the nearest first.
        tab.type("card")
        tab.wait_for(".matches[id^=queue]", "New label “card”")
        third = step("Saved as card.", "ArrowDown", "Enter", "Enter")
        fourth = step(" + ", "+", "1", "2", "Enter")
        assert stored(index) == {
            first: "Cards",
            second: "Cards",
            third: "card",
            fourth: ("Cards", "card"),
        }
        tab.wait_for("#labelled", "4")

        tab.goto(link.partition("#")[0] + "#try")
        tab.wait_for("#query", "Classify")
        tab.type("card")
        tab.press("Control+Enter")
        tab.wait_for("#vote", "voted")
        assert "card" in tab.text("mark")
        assert not tab.overflows()


def test_the_curve_appears_and_the_pool_ends(page):
    pool = tickets("travel", 2)
    with labelling(pool) as (index, link):
        page.goto(link)
        expect(page.locator("#curve-note")).to_contain_text("The estimates start after")
        known = [text for topic in TOPICS for text in tickets(topic, 30, 2)]
        index.add_documents(Document(text, truth(text), provenance="random") for text in known)
        page.reload()
        for left in "2 texts left", "1 text left":
            expect(page.locator("#remaining")).to_have_text(left)
            page.get_by_role("button", name="travel").click()
        expect(page.locator("#item-text")).to_have_text("Every text has been labelled or skipped.")
        expect(page.locator("#accuracy")).to_have_text("100%")
        expect(page.locator("#curve circle")).to_have_count(2)
        assert stored(index) == {text: truth(text) for text in known + pool}


def test_a_key_never_labels_a_text_that_was_not_seen(page):
    with labelling(tickets("cards", 9, 50), tickets("cards", 3)) as (index, link):
        page.goto(link)
        expect(page.locator("#item-text")).to_contain_text("ref")
        first, delayed = page.locator("#item-text").inner_text(), []
        page.route("**/answer", lambda route: delayed.append(route), times=1)
        with page.expect_request("**/answer"):
            page.keyboard.down("1")
        page.keyboard.press("ArrowRight")  # The next text has not come yet.
        delayed[0].continue_()
        expect(page.locator("#queue-status")).to_contain_text("Saved as cards. Your next choice")
        page.keyboard.down("1")  # The key is still held, so this is a repeat.
        page.keyboard.up("1")

        second = page.locator("#item-text").inner_text()
        other_tab = page.context.new_page()
        other_tab.goto(link)
        expect(other_tab.locator("#item-text")).to_have_text(second)
        other_tab.keyboard.press("ArrowRight")
        expect(other_tab.locator("#queue-status")).to_have_text("Skipped.")
        page.keyboard.press("1")
        expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")
        expect(page.locator("#item-text")).to_have_text(
            other_tab.locator("#item-text").inner_text()
        )
        assert stored(index).keys() == {first, *tickets("cards", 3)}

        third = page.locator("#item-text").inner_text()
        other_tab.keyboard.press("1")
        expect(other_tab.locator("#queue-status")).to_have_text("Saved as cards.")
        page.keyboard.press("ArrowLeft")
        expect(page.get_by_role("alert")).to_contain_text("fallen behind")
        assert third in stored(index)


def test_a_failure_after_a_save_does_not_deny_the_save(page, monkeypatch):
    def fail(session):
        raise StorageError("the disk is gone")

    with labelling(tickets("cards", 3, 50), tickets("cards", 3)) as (index, link):
        page.goto(link)
        expect(page.locator("#item-text")).to_contain_text("ref")
        monkeypatch.setattr(Session, "next", fail)
        page.keyboard.press("1")
        expect(page.locator("#queue-status")).to_have_text("Saved as cards.")
        expect(page.get_by_role("alert")).to_contain_text("could not be loaded: the disk is gone")
        assert len(index) == 4


def test_suspects_are_corrected_and_groups_named(page):
    known, wrong = tickets("cards", 20) + tickets("fees", 20), tickets("cards", 1, 99)[0]
    pool = [text + " ." * 55 for text in tickets("travel", 30)]
    pool += tickets("cards", 40, 20) + tickets("fees", 40, 20)
    with labelling(pool, known) as (index, link):
        index.add([wrong], ["fees"])
        page.goto(link)
        page.get_by_role("link", name="Check").press("Enter")
        expect(page.locator("#item-text")).to_have_text(wrong)
        expect(page.get_by_role("button", name="fees")).to_contain_text("stored")
        expect(page.locator("#task")).to_have_text("Is “fees” right?")
        page.keyboard.press("1")
        expect(page.locator("#item-text")).to_have_text("No label looks wrong.")
        assert stored(index)[wrong] == "cards"

        page.get_by_role("link", name="Discover").press("Enter")
        expect(page.locator("#examples")).to_contain_text("abroad")
        expect(page.locator("#task")).to_be_in_viewport()
        examples = page.locator("#examples li").all_inner_texts()
        index.add(examples[-1:], ["cards"])  # It is labelled elsewhere, so the page leaves it.
        for key in "Tab", "Space", *"travel", "Enter", "Enter":
            page.keyboard.press(key)
        expect(page.locator("#queue-status")).to_contain_text(f"Saved {len(examples) - 2} text")
        assert {t for t, label in stored(index).items() if label == "travel"} == {*examples[1:-1]}
        index.forget(examples[-1:])

        page.keyboard.press("ArrowLeft")
        expect(page.locator("#queue-status")).to_have_text("Undone.")
        page.keyboard.press("ArrowLeft")  # This one goes back to the suspect, in the other view.
        expect(page.locator("[aria-current]")).to_have_text("Check")
        expect(page.locator("#item-text")).to_have_text(wrong)
        assert index.info().labels == {"fees": 21, "cards": 20}


def test_the_command_starts_without_an_index_and_resumes(tmp_path):
    texts = tickets("fees", 2)
    with (tmp_path / "pool.csv").open("w") as file:
        csv.writer(file).writerows(
            [("id", "ask", "text"), *((*row, "no") for row in enumerate(texts))]
        )
    arguments = "label", tmp_path / "pool.csv", "--db", tmp_path / "new.db", "--port", 0
    for column in ["--text-column", "ask"], []:  # The index remembers it.
        with serving(*arguments, *column, stop=signal.SIGINT) as server:
            signed = {"Authorization": f"Bearer {server.link.partition('#token=')[2]}"}
            with client_for(server.url, headers=signed) as client:
                item = client.post("/labelling/next", json={"kind": "text"}).json()["item"]
                choice = {"kind": "text", "key": item["key"], "labels": ["fees"]}
                state = client.post("/labelling/answer", json=choice).json()
        assert server.log == ["/labelling/answer from 127.0.0.1: 1 labelled"]
    assert state["item"] is None
    with Index(tmp_path / "new.db") as index:
        assert sorted((d.id, d.text) for d in index.documents()) == [
            ("0", texts[0]),
            ("1", texts[1]),
        ]


def test_a_pool_leaves_the_columns_of_an_index_as_they_were(tmp_path):
    (tmp_path / "known.csv").write_text("ask,label\nmy card,cards\n")
    (tmp_path / "pool.csv").write_text("text\nthis fee\n")
    where = "--db", tmp_path / "old.db"
    invoke("index", tmp_path / "known.csv", "--text-column", "ask", *where)
    with serving("label", tmp_path / "pool.csv", *where, "--port", 0), Index(where[1]) as index:
        assert index.stats.settings.reading["text_columns"] == ["ask"]


def test_a_missing_source_leaves_no_index(tmp_path):
    result = invoke("label", tmp_path / "none.csv", "--db", tmp_path / "new.db", "--port", 0)
    assert (result.exit_code, "none.csv" in result.stderr) == (1, True)
    assert not list(tmp_path.iterdir())
