"""No key or click stores what the person did not choose, in Chromium or in Firefox."""

import contextlib
import time

import pytest
from pages import labelling, stored, tickets
from services import TOKEN, served

from textknn import Index

LABELS = ["not spam", "relevant", "refund_request", "ham"]


@contextlib.contextmanager
def offered(tab, labels=LABELS):
    """The page with a text to label. Yields a function that lists the answers that are stored."""
    with labelling(tickets("cards", 12)) as (index, link):
        index.add([f"example {n}" for n in range(len(labels))], labels)
        tab.goto(link)
        tab.wait_for("#item-text", "ref")
        tab.wait_for("#labelled", str(len(labels)))
        yield lambda: [label for text, label in stored(index).items() if "ref" in text]


@contextlib.contextmanager
def tried(tab, index, text):
    with served(index) as server:
        tab.goto(f"{server.url}/#token={TOKEN}")
        tab.wait_for("#query", "Classify")
        tab.type(text)
        tab.click("#query button")
        tab.wait_for("#vote", "neighbour")
        yield


def enter(tab, text, *keys):
    tab.settle()
    tab.type(text)
    for key in keys:
        tab.press(key)


def idle(tab):
    """Wait for longer than a digit does, so that anything that was going to be saved has been."""
    time.sleep(0.7)
    tab.settle()


def pressed(tab):
    found = "[...document.querySelectorAll('[aria-pressed=true] bdi')]"
    return tab.evaluate(f"{found}.map((each) => each.textContent).sort().join()")


def test_a_double_click_or_press_answers_one_text(tab):
    with offered(tab) as answers:
        for count, pause in enumerate([0.12, 0.2, 0.3], 1):
            tab.click("#choices button", "ham", again_after=[pause])
            idle(tab)
            assert answers() == ["ham"] * count
        enter(tab, "11")
        idle(tab)
        assert (len(answers()), tab.evaluate("search.value")) == (3, "11")


def test_a_double_click_in_try_stores_the_label_that_was_clicked(tab):
    with Index() as index:
        index.add(["cheap pills", "lunch at noon"], ["spam", "ham"])
        with tried(tab, index, "cheap lunch pills"):
            order = tab.text("#choices bdi")
            tab.click("#choices button", "ham", again_after=[0.25])
            idle(tab)
            assert (stored(index)["cheap lunch pills"], tab.text("#choices bdi")) == ("ham", order)
            tab.press("Control+z")
            tab.wait_for("#status", "Undone.")
            assert tab.evaluate("document.querySelector('textarea').value") == "cheap lunch pills"
            assert len(index) == 2


def test_enter_never_takes_a_label_that_only_resembles_the_name(tab):
    with offered(tab) as answers:
        for name, similar in zip(["spam", "irrelevant", "refnd", "ha"], LABELS, strict=True):
            enter(tab, name, "Enter", "Enter", "Enter")
            tab.wait_for("dialog", f"Use “{similar}”")
            tab.press("Escape")
            enter(tab, "", "Escape")
        assert answers() == []
        enter(tab, "spam", "Enter")
        tab.click("dialog button", "Create")
        tab.wait_for("#status", "Saved as spam.")
        enter(tab, "refnd", "Enter", "ArrowDown", "Enter")
        tab.wait_for("#status", "Saved as refund_request.")
        enter(tab, "RELEVANT", "Enter")
        tab.wait_for("#status", "Saved as relevant.")
        assert answers() == ["spam", "refund_request", "relevant"]


def test_a_name_may_start_with_a_digit_or_hold_a_comma(tab):
    with offered(tab) as answers:
        for name in "2fa", "Fees, charges and rates":
            enter(tab, name, "Enter", "Enter")
            tab.wait_for("#status", f"Saved as {name}.")
        enter(tab, "2")  # It now starts a label, so it is no shortcut, however slow the typist.
        idle(tab)
        enter(tab, "fa", "Enter")
        tab.wait_for("#status", "Saved as 2fa.")
        enter(tab, "ham, Relevant", "Enter")
        tab.wait_for("#status", "Saved as ham + relevant.")
        assert answers() == ["2fa", "Fees, charges and rates", "2fa", ("ham", "relevant")]


def test_several_labels_are_the_ones_that_look_selected(tab):
    with offered(tab) as answers:
        tab.click("#several")
        assert pressed(tab) == ""
        for label in "ham", "not spam":
            tab.click("#choices button", label)
        enter(tab, "34x", "Escape")  # These digits turn out to be the start of a name.
        assert pressed(tab) == "ham,not spam"
        tab.click("#choices button", "relevant")
        tab.press("Enter")
        tab.wait_for("#status", "Saved as ham + not spam + relevant.")
        tab.wait_for("#labelled", "5")
        assert (tab.evaluate("several.checked"), pressed(tab)) == (False, "")
        tab.click("#choices button", "ham")
        tab.wait_for("#status", "Saved as ham.")
        assert answers() == [("ham", "not spam", "relevant"), "ham"]


def test_the_keys_of_an_input_method_choose_nothing(tab):
    with offered(tab, ["ham", "体育"]) as answers:
        enter(tab, "/")
        for key, text in ("t", "t"), ("i", "ti"), ("ArrowDown", "体"), ("ArrowLeft", "体育"):
            tab.compose(key, text)
        tab.compose("Enter", "体育", is_last=True)
        idle(tab)
        assert (answers(), tab.evaluate("search.value")) == ([], "体育")
        tab.press("Enter")
        tab.wait_for("#status", "Saved as 体育.")

        enter(tab, "/")
        tab.compose("c", "cai")
        tab.compose("2", "财经", is_last=True)  # A digit takes one of the method's candidates.
        idle(tab)
        enter(tab, "", "Enter", "Enter")
        tab.wait_for("#status", "Saved as 财经.")
        assert answers() == ["体育", "财经"]


@pytest.mark.parametrize("typed", ["0.5", "-2", ".25"])
def test_a_number_is_saved_as_typed(tab, typed):
    with Index(regression=True) as index:
        index.add(["good film", "bad film"], [5, 1])
        with tried(tab, index, "film"):
            tab.click("#answer")
            enter(tab, typed, "Enter")
            tab.wait_for("#status", "Saved")
        assert stored(index)["film"] == float(typed)
