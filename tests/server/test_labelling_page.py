"""The labelling views, in real browsers at phone width."""

import csv
import shlex
import signal

import pytest
from browsers import Tab
from helpers import invoke
from pages import TOPICS, labelling, stored, tickets, truth
from playwright.sync_api import expect
from services import TOKEN, client_for, served, serving

from textknn import Document, Index, StorageError
from textknn.labelling import Session


def press(page, *keys):
    Tab.of(page).settle()
    for key in keys:
        page.keyboard.press(key)


def test_from_no_labels_by_keyboard_alone(tab):
    def step(outcome, *keys):
        """Press keys about the text on the page, wait for the outcome, and return that text."""
        tab.settle()
        text = tab.text("#item-text")
        for key in keys:
            tab.press(key)
        tab.wait_for("#status", outcome)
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

        step("Saved as Cards.", *"crads", "ArrowDown", "Enter")
        tab.type("card")
        tab.wait_for("#matches", "New label “card”")
        third = step("Saved as card.", "ArrowDown", "ArrowDown", "Enter")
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
        expect(page.locator("#advice")).to_contain_text("start after 30 more random texts")
        known = [text for topic in TOPICS for text in tickets(topic, 30, 2)]
        index.add_documents(Document(text, truth(text), provenance="random") for text in known)
        page.reload()
        for left in "2 texts left", "1 text left":
            expect(page.locator("#remaining")).to_have_text(left)
            page.locator("#choices").get_by_role("button", name="travel").click()
        expect(page.locator("#item-text")).to_have_text("Every text has been labelled or skipped.")
        expect(page.locator("#finish")).to_contain_text("No text is left")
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
        expect(page.locator("#status")).to_contain_text("Saved as cards. Your next choice")
        Tab.of(page).settle()
        page.keyboard.down("1")  # The key is still held, so this is a repeat.
        page.keyboard.up("1")

        second = page.locator("#item-text").inner_text()
        other_tab = page.context.new_page()
        other_tab.goto(link)
        expect(other_tab.locator("#item-text")).to_have_text(second)
        press(other_tab, "ArrowRight")
        expect(other_tab.locator("#status")).to_have_text("Skipped.")
        press(page, "1")
        expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")
        expect(page.locator("#item-text")).to_have_text(
            other_tab.locator("#item-text").inner_text()
        )
        assert stored(index).keys() == {first, *tickets("cards", 3)}

        third = page.locator("#item-text").inner_text()
        press(other_tab, "1")
        expect(other_tab.locator("#status")).to_have_text("Saved as cards.")
        press(page, "ArrowLeft")
        expect(page.get_by_role("alert")).to_contain_text("fallen behind")
        assert third in stored(index)


def test_a_failure_after_a_save_does_not_deny_the_save(page, monkeypatch):
    def fail(session):
        raise StorageError("the disk is gone")

    with labelling(tickets("cards", 3, 50), tickets("cards", 3)) as (index, link):
        page.goto(link)
        expect(page.locator("#item-text")).to_contain_text("ref")
        monkeypatch.setattr(Session, "next", fail)
        press(page, "1")
        expect(page.locator("#status")).to_have_text("Saved as cards.")
        expect(page.get_by_role("alert")).to_contain_text("could not be loaded: the disk is gone")
        assert len(index) == 4


def test_suspects_are_corrected_and_groups_named(page):
    known, wrong = tickets("cards", 20) + tickets("fees", 20), tickets("cards", 1, 99)[0]
    pool = [f"{TOPICS['travel']} {n}" + " ." * 70 for n in range(30)]
    pool += tickets("cards", 40, 20) + tickets("fees", 40, 20)
    with labelling(pool, known) as (index, link):
        index.add([wrong], ["fees"])
        page.goto(link)
        page.get_by_role("link", name="Check").click()
        expect(page.locator("#item-text")).to_have_text(wrong)
        expect(page.locator("#choices button", has_text="fees")).to_contain_text("stored")
        expect(page.locator("#item-notes")).to_contain_text("0 done, 1 to go")
        press(page, "1")
        expect(page.locator("#item-text")).to_have_text("No label is left to check.")
        assert stored(index)[wrong] == "cards"

        page.get_by_role("link", name="Discover").press("Enter")
        expect(page.locator("#examples")).to_contain_text("abroad")
        expect(page.locator("#task")).to_be_in_viewport()
        for _ in range(page.get_by_role("button", name="Show all").count()):
            page.get_by_role("button", name="Show all").first.click()
            expect(page.locator("#item")).to_be_focused()
        expect(page.get_by_role("button", name="Show all")).to_have_count(0)
        examples = page.locator("#examples li").all_inner_texts()
        assert set(examples) <= set(pool)
        index.add(examples[-1:], ["cards"])  # It is labelled elsewhere, so the page leaves it.
        for key in "Tab", "Space", *"travel", "Enter", "Enter":
            page.keyboard.press(key)
        expect(page.locator("#status")).to_contain_text(f"Saved {len(examples) - 2} text")
        assert {t for t, label in stored(index).items() if label == "travel"} == {*examples[1:-1]}
        index.forget(examples[-1:])

        press(page, "ArrowLeft")
        expect(page.locator("#status")).to_have_text("Undone.")
        press(page, "ArrowLeft")  # This one goes back to the suspect, in the other view.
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
        assert server.log[0] == "/labelling/answer from 127.0.0.1: 1 labelled"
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
        assert index._runtime.stats.settings.reading["text_columns"] == ["ask"]


def test_a_missing_source_leaves_no_index(tmp_path):
    result = invoke("label", tmp_path / "none.csv", "--db", tmp_path / "new.db", "--port", 0)
    assert (result.exit_code, "none.csv" in result.stderr) == (1, True)
    assert not list(tmp_path.iterdir())


def test_the_loop_ends_with_the_whole_table(page, tmp_path, monkeypatch):
    """A third of the rows have labels already. The download equals what the command writes."""
    texts = [text for topic in TOPICS for text in tickets(topic, 300)]
    rows = [(n, text, truth(text) if n % 3 == 0 else "") for n, text in enumerate(texts)]
    monkeypatch.chdir(tmp_path)
    with open("my tickets.csv", "w") as file:
        csv.writer(file).writerows([("no", "ask", "category"), *rows])
    arguments = "my tickets.csv", "--text-column", "ask", "--db", "new.db", "--port", 0
    with serving("label", *arguments) as server:
        page.goto(server.link)
        expect(page.locator("#labelled")).to_have_text("300")
        expect(page.locator("#remaining")).to_have_text("600 texts left")
        expect(page.locator("#finish")).to_contain_text("more labels no longer pay")
        expect(page.locator("#finish")).to_be_in_viewport()
        with page.expect_download() as download:
            page.locator("#finish").get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "my tickets-labelled.csv"
    downloaded = download.value.path().read_text()
    answers = [(row["ask"], row["label"]) for row in csv.DictReader(downloaded.splitlines())]
    assert answers == [(text, truth(text)) for text in texts]
    assert invoke(*shlex.split(server.log[-1].partition(": ")[2])[1:]).exit_code == 0
    assert (tmp_path / "my tickets-labelled.csv").read_text() == downloaded


def test_described_labels_are_offered_from_the_first_text(page, tmp_path):
    names = ["Fees, charges and rates", "2FA", *(f"Topic {letter}" for letter in "abcdefghijk")]
    with Index() as index:
        index.describe(dict.fromkeys(names))
        with Session(index, ["zzz"]) as session, served(index, session) as server:
            page.goto(f"{server.url}/#token={TOKEN}")
            expect(page.locator("#choices button")).to_have_count(9)
            expect(page.locator("#labelled")).to_have_text("0")
            page.get_by_role("button", name="All", exact=True).click()
            assert sorted(page.get_by_role("option").all_inner_texts()) == sorted(names)
            page.keyboard.type("fees, charges and rates\n")
            expect(page.locator("#status")).to_have_text("Saved as Fees, charges and rates.")
            assert stored(index)["zzz"] == names[0]
            page.get_by_role("link", name="Labels").click()
            expect(page.locator("#label-list li").first).to_contain_text("2FA0 documents")


def test_an_earlier_answer_is_changed_and_the_later_ones_stay(page):
    known = tickets("cards", 2) + tickets("fees", 2)
    with labelling(tickets("cards", 9, 50), known) as (index, link):
        page.goto(link)
        for count in 1, 2, 3:
            page.locator("#choices button", has_text="cards").click()
            expect(page.locator("#recent li")).to_have_count(count)
        before, waiting = stored(index), page.locator("#item-text").inner_text()
        first = page.locator("#recent span").last.inner_text()
        page.locator("#recent button").last.click()
        expect(page.locator("#item-text")).to_have_text(first)
        page.locator("#choices button", has_text="fees").click()
        expect(page.locator("#status")).to_have_text("Changed to fees.")
        expect(page.locator("#item-text")).to_have_text(waiting)
        assert stored(index) == before | {first: "fees"}
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#status")).to_have_text("Undone.")
        assert stored(index) == before


def test_labels_are_listed_renamed_and_merged(page):
    def rename(label, to):
        page.get_by_role("button", name=f"Rename {label}").click()
        page.keyboard.type(f"{to}\n")

    known = tickets("cards", 3) + tickets("fees", 2) + tickets("travel", 1)
    with labelling(tickets("cards", 2, 50), known) as (index, link):
        page.goto(link)
        page.get_by_role("link", name="Labels").click()
        expect(page.locator("#label-list li").first).to_contain_text("cards3 documents")
        rename("cards", "Cards")
        expect(page.locator("#status")).to_have_text("Renamed cards to Cards.")
        rename("travel", "FEES")
        expect(page.get_by_role("dialog")).to_contain_text("Merge “travel” into “fees”?")
        page.keyboard.press("Enter")  # A merge cannot be undone, so it is not the default.
        assert index.info().labels == {"Cards": 3, "fees": 2, "travel": 1}
        page.get_by_role("button", name="Merge").click()
        expect(page.locator("#task")).to_have_text("2 labels")
        assert index.info().labels == {"Cards": 3, "fees": 3}
        page.get_by_role("link", name="Label", exact=True).click()
        expect(page.locator("#choices bdi")).to_have_text(["Cards", "fees"])


def test_a_long_text_opens_and_a_phone_shows_what_matters(page):
    long = "card " * 5000 + "the very end"
    with labelling([long, long + " too"]) as (index, link):
        index.add([f"card {n}" for n in range(9)], [f"label {n}" for n in range(9)])
        page.goto(link)
        page.get_by_role("button", name="Show all").click()
        expect(page.locator("#item-text")).to_contain_text("the very end")
        page.get_by_label("Several labels").check()
        for button in page.locator("#choices button").all()[::8]:
            button.click()
            expect(page.locator("#selected")).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="Save these").click()
        expect(page.locator("#status")).to_contain_text("Saved as label")
        page.locator("#curve").scroll_into_view_if_needed()
        for part in "#status", "#undo":
            expect(page.locator(part)).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("provenance", [None, "hard"])
def test_a_confirmation_outlasts_a_restart_and_withheld_suspects_are_counted(page, provenance):
    known = tickets("cards", 20) + tickets("fees", 20) + tickets("travel", 9)
    odd, drawn = tickets("cards", 1, 98)[0], tickets("fees", 1, 99)[0]
    with Index() as index:
        index.add(known, [truth(text).replace("travel", "yearly") for text in known])
        index.add_documents([Document(odd, "fees", provenance=provenance)])
        index.add_documents([Document(drawn, "cards", provenance="random")])
        before = list(index.documents())
        with served(index) as server:
            page.goto(f"{server.url}/#token={TOKEN}")
            page.get_by_role("link", name="Check").click()
            expect(page.locator("#item-text")).to_have_text(odd)
            press(page, "n", "Enter", "Enter", "Escape")
            press(page, "Escape")
            page.get_by_role("button", name="Keep “fees”").click()
            expect(page.locator("#status")).to_have_text("Confirmed fees.")
            press(page, "ArrowLeft")
            expect(page.locator("#status")).to_have_text("Undone.")
            assert list(index.documents()) == before
            press(page, "y", "Enter")
            expect(page.locator("#item-notes")).to_contain_text("1 done, 0 to go")
        assert stored(index)[odd] == "fees"
        with Session(index) as session:
            assert (session.suspects(), session.withheld) == ([], 1)
        expect(page.locator("#item-notes")).to_contain_text("also disputes 1 random pick")
