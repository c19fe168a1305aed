"""The page's view for trying one text, in Chromium at phone width."""

import pytest
from browsers import Tab
from playwright.sync_api import expect
from services import TOKEN, served

from textknn import Index

SCRIPT = "<script>window.ran = 1</script>"
IMAGE = '<img src="x" onerror="window.ran = 1">'
HEADERS = "Received: from relay.example by mail.example with ESMTP\n" * 20


@pytest.fixture
def stored():
    with Index() as index:
        texts = ["🎉🎉 Claim your PRIZE today", f"{SCRIPT} walrus", f"{HEADERS}your invoice is due"]
        index.add(texts, ["spam", SCRIPT, "billing"], ["a" * 300, "b", "c"])
        index.add([f"your lunch at {hour}" for hour in range(8)], ["ham"] * 8)
        yield index


@pytest.fixture
def link(stored):
    with served(stored) as server:
        yield f"{server.url}/#token={TOKEN}"


def classify(page, text, label=None):
    page.get_by_role("textbox", name="Text").fill(text)
    page.get_by_role("button", name="Classify").click()
    if label:
        expect(page.locator("#label")).to_have_text(label)
        expect(page.locator("#label")).to_be_visible()


def correct(page, label):
    Tab.of(page).settle()
    page.get_by_role("combobox", name="Label").fill(label)
    page.get_by_role("button", name="Save", exact=True).click()


def status(page):
    return expect(page.locator("#status"))


def labels_of(index, text):
    return [document.label for document in index.documents() if document.text == text]


def test_the_answer_is_explained(page, link):
    page.goto(link)
    classify(page, "your prize to claim", "spam")
    expect(page.locator("#confidence")).to_contain_text("% confidence")
    expect(page.locator("#vote")).to_contain_text("10 neighbours voted: 0.")
    expect(page.locator("#choices span").nth(1)).to_contain_text("%")  # The runner-up.
    marks = page.locator(".passage").first.locator("mark")
    expect(marks).to_have_text(["Claim", "your", "PRIZE"])
    shades = marks.evaluate_all("all => all.map(mark => +mark.style.getPropertyValue('--share'))")
    assert shades[1] < shades[2] == 1
    expect(page.locator("#neighbors li:visible")).to_have_count(5)
    page.get_by_role("button", name="Show all").click()
    expect(page.locator("#neighbors li:visible")).to_have_count(10)

    classify(page, "zebra", "unsure")
    classify(page, "invoice", "billing")
    expect(page.locator(".passage mark")).to_have_text("invoice")  # It lies past 1,000 characters.
    assert "token" not in page.url


def test_markup_stays_text(page, link):
    page.goto(link)
    classify(page, f"{SCRIPT} {IMAGE} walrus", SCRIPT)
    expect(page.locator(".passage").first).to_have_text(f"{SCRIPT} walrus")
    correct(page, IMAGE)
    page.get_by_role("button", name="Create").click()
    status(page).to_have_text(f"Saved as {IMAGE}.")
    assert page.locator("body script, main img, dialog img").count() == 0
    assert page.evaluate("window.ran") is None


def test_an_answer_never_outlives_its_text(page, link, stored):
    page.goto(link)
    classify(page, "prize", "spam")
    page.get_by_role("textbox", name="Text").fill("another text")
    expect(page.locator("#result")).to_be_hidden()

    delayed = []
    page.route("**/classify", lambda route: delayed.append(route), times=1)
    with page.expect_request("**/classify"):
        classify(page, "prize")
    status(page).to_have_text("Classifying…")
    classify(page, "lunch", "ham")
    delayed[0].continue_()
    page.keyboard.press("1")
    status(page).to_have_text("Saved as ham.")
    assert (labels_of(stored, "lunch"), labels_of(stored, "prize")) == (["ham"], [])


def test_nothing_is_called_saved_that_was_not(page, link, stored):
    page.goto(link)
    classify(page, " \n ")
    status(page).to_have_text("There is no text to classify.")
    expect(page.locator("#result")).to_be_hidden()

    classify(page, "prize", "spam")
    correct(page, "spam")
    status(page).to_have_text("Saved as spam.")
    correct(page, "x" * 2000)
    page.get_by_role("button", name="Create").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")
    status(page).to_be_empty()

    page.route("**/*", lambda route: route.abort())
    correct(page, "ham")
    expect(page.get_by_role("alert")).to_contain_text("may not have been stored")
    status(page).to_be_empty()
    page.get_by_role("button", name="Classify").click()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator("#result")).to_be_hidden()
    assert labels_of(stored, "prize") == ["spam"]


def test_a_typo_is_asked_about_and_a_save_can_be_undone(page, link, stored):
    page.goto(link)
    before = list(stored.export())
    for text in "a new text", "your lunch at 1":
        classify(page, text)
        correct(page, "bliling")
        expect(page.get_by_role("dialog")).to_contain_text("Use “billing”")
        page.keyboard.press("Escape")
        assert list(stored.export()) == before
        correct(page, "bliling")
        page.get_by_role("button", name="Use").click()
        status(page).to_have_text("Saved as billing.")
        classify(page, text, "billing")
        assert labels_of(stored, text) == ["billing"]
        page.get_by_role("button", name="Undo").click()
        status(page).to_have_text("Undone.")
        assert list(stored.export()) == before


def test_a_save_that_cannot_be_undone_is_asked_about(page, link, stored):
    stored.add(["prize lunch"] * 2, ["ham", "spam"], replace=False)
    page.goto(link)
    classify(page, "prize lunch")
    correct(page, "billing")
    expect(page.get_by_role("dialog")).to_contain_text("all 2 stored copies")
    page.get_by_role("button", name="Cancel").click()
    assert labels_of(stored, "prize lunch") == ["ham", "spam"]
    correct(page, "billing")
    page.get_by_role("button", name="Relabel them").click()
    status(page).to_have_text("Saved as billing.")
    assert labels_of(stored, "prize lunch") == ["billing"] * 2


def test_several_labels(page, link, stored):
    page.goto(link)
    classify(page, "prize lunch")
    correct(page, "spam, HAM")
    status(page).to_have_text("Saved as spam + ham.")
    assert labels_of(stored, "prize lunch") == [("ham", "spam")]
    correct(page, "billing")
    status(page).to_contain_text("+ billing.")
    assert labels_of(stored, "prize lunch") == [("billing", "ham", "spam")]
    page.get_by_role("button", name="spam", pressed=True).click()
    page.get_by_role("button", name="Save these").click()
    status(page).to_have_text("Saved as billing + ham.")


def test_a_number_can_be_corrected(page):
    with Index(regression=True) as index:
        index.add(["good film", "bad film"], [5, 1])
        with served(index) as server:
            page.goto(f"{server.url}/#token={TOKEN}")
            classify(page, "good")
            correct(page, "4,5")
            expect(page.locator("#label")).to_have_text("4.5")
        assert labels_of(index, "good") == [4.5]


def test_the_token_is_asked_for_and_the_link_unlocks_an_open_tab(page, link):
    page.goto(link.partition("#")[0])
    expect(page.get_by_role("alert")).to_contain_text("needs the server's token")
    page.get_by_label("Token").fill("wröng ✗")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
    page.goto(link)  # Only the fragment differs, so the page is not loaded again.
    classify(page, "prize", "spam")
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("prefix", ["textknn", "keeps-host"])
def test_behind_nginx(page, behind_nginx, prefix):
    page.goto(f"{behind_nginx}/{prefix}/")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#holdings")).to_contain_text("under 2 labels")
    classify(page, "claim your free prize", "spam")
    page.keyboard.press("1")
    status(page).to_have_text("Saved as spam.")
    page.keyboard.press("Control+z")
    status(page).to_have_text("Undone.")


def test_undo_leaves_another_clients_later_correction(page, link, stored):
    page.goto(link)
    classify(page, "prize draw", "spam")
    correct(page, "spam")
    status(page).to_have_text("Saved as spam.")
    stored.relabel(texts=["prize draw"], to="ham")
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("alert")).to_contain_text("changed elsewhere")
    assert labels_of(stored, "prize draw") == ["ham"]


def test_a_save_waits_for_a_new_token(page, stored):
    with served(stored) as first:
        page.goto(f"{first.url}/#token={TOKEN}")
        classify(page, "prize draw", "spam")
    with served(stored, port=int(first.url.rpartition(":")[2]), token="new"):
        correct(page, "billing")
        expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
        page.get_by_label("Token").fill("new")
        page.keyboard.press("Enter")
        status(page).to_have_text("Saved as billing.")
    assert labels_of(stored, "prize draw") == ["billing"]


def test_a_save_that_the_majority_outvotes_says_so(page, link, stored):
    stored.configure(vote="majority", k=5)
    page.goto(link)
    classify(page, "your lunch", "ham")
    correct(page, "billing")
    expect(page.locator("#stored")).to_contain_text("stored as billing. The majority vote counts")
    expect(page.locator("#label")).to_have_text("ham")


def test_a_small_label_that_wins_with_fewer_votes_is_explained(page):
    with Index() as index:
        index.add([f"filler{n}" for n in range(200)], ["large"] * 200)
        index.add(["apple", "pear one two three four five six seven"], ["large", "small"])
        with served(index) as server:
            page.goto(f"{server.url}/#token={TOKEN}")
            classify(page, "apple pear", "small")
            vote = page.locator("#vote").inner_text()
            scores = index.classify("apple pear").scores
    assert vote.index("for large") < vote.index("for small")
    assert "small has 1 document and large has 201" in vote
    assert f"{scores['small']:.2f} for small against {scores['large']:.2f} for large" in vote


def test_a_text_can_be_stored_with_no_label(page, link, stored):
    stored.add(["prize lunch"], [["spam", "ham"]])
    page.goto(link)
    classify(page, "prize lunch", "ham + spam")
    for label in "ham", "spam":
        page.get_by_role("button", name=label, pressed=True).click()
    page.keyboard.press("Enter")  # Only the button saves an empty selection.
    assert labels_of(stored, "prize lunch") == [("ham", "spam")]
    page.get_by_role("button", name="Save with no label").click()
    expect(page.locator("#label")).to_have_text("no label")
    assert labels_of(stored, "prize lunch") == [()]
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#label")).to_have_text("ham + spam")


def test_an_answer_that_label_weights_decide_says_so(page):
    with Index() as index:
        index.add(["apple", "pear one two"], ["near", "costly"])
        index.configure(label_weights={"costly": 1000})
        with served(index) as server:
            page.goto(f"{server.url}/#token={TOKEN}")
            classify(page, "apple pear", "costly")
            expect(page.locator("#vote")).to_contain_text("label weights then favour costly")
