import hashlib
import random
import re
import unicodedata
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from textknn.common.errors import LimitError
from textknn.common.settings import ANALYZERS
from textknn.engine.analysis import ANALYZER_VERSION, Analysis, characters, tokenizer
from textknn.engine.analysis.tokenizer import locate, tokenize


def terms(text, analyzer="words", version=ANALYZER_VERSION):
    return [occurrence.term for occurrence in locate(text, Analysis(analyzer, version))]


def spelled(text, analyzer="words"):
    return [text[start:end] for _, start, end in locate(text, Analysis(analyzer))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It's 3.5 a_b, I-say", ["It", "s", "3", "5", "a_b", "I", "say"]),
        ("Win $5! Now? €", ["Win", "$", "5", "!", "Now", "?", "€"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("東京へ go", ["東", "京", "東京", "へ", "京へ", "go"]),
        ("한국 어", ["한", "국", "한국", "어"]),
        ("ไม้", ["ไ", "ม้", "ไม้"]),
        ("ok👍🏽❤️", ["ok", "👍", "❤️"]),
        ("🇩🇪🇫🇷", ["🇩🇪", "🇫🇷"]),
        ("C++11, C#; a#b c+d", ["C++", "11", "C#", "a", "b", "c", "d"]),
        ("Acme™", ["Acme", "™"]),
        ("\0 \t\n...", []),
    ],
)
def test_what_is_a_term(text, expected):
    assert spelled(text) == expected


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("İYİ", "iyi"),
        ("I\u0307YI\u0307", "iyi"),
        ("STRASSE", "straße"),
        ("ΟΔΟΣ", "οδος"),
        ("مُحَمَّد", "محمد"),
        ("שָׁלוֹם", "שלום"),
        ("ｆｒｅｅ ﬁne Ｃ＋＋", "free fine c++"),
        ("ⓥⓘⓐⓖⓡⓐ 𝐯𝐢𝐚𝐠𝐫𝐚", "viagra viagra"),
        ("vi\u00ada\u200bgra", "viagra"),
        ("cafe\u0301", "café"),
        ("Acme™", "acme tm"),
        ("ｶﾞｲﾄﾞ", "ガイド"),
    ],
)
def test_spellings_that_match(one, other):
    assert terms(one) == terms(other) != []


NEW_IN_VERSION_2 = [
    ("IŞIK SICAK", "ışık sıcak"),
    ("كتاب علي", "کتاب علی"),
    ("أحمد إسلام آمال ٱلله", "احمد اسلام امال الله"),
    ("مدرسة مستشفى خانۀ", "مدرسه مستشفي خانه"),
    ("١٢٣ ۴۵۶", "123 456"),
    ("ᴛʜᴇ ǫᴜɪᴄᴋ ʙʀᴏᴡɴ ғᴏx ᴊᴜᴍᴘs ᴏғғ ᴀ ʟᴀᴢʏ ᴅᴏɢ", "the quick brown fox jumps off a lazy dog"),
    ("🅵🆁🅴🅴 🅒🅐🅢🅗", "free cash"),
    # Cyrillic, Greek, Armenian and Cherokee letters in Latin words.
    ("v\u0435rif\u0443 \u0430\u03f2\u0441\u03bf\u057dnt", "verify account"),
    ("\u0412\u0391\u039dK \u13aa\u041c\u0410Z\u041eN", "bank amazon"),
    ("\u0440\u0430\u0443\u0440\u0430l b\u200b\u0430n\u043a \u04410de", "paypal bank c0de"),
    ("NF\u03baB 5\u00b5g", "nfkb 5ug"),
    # Latin letters in Russian, Ukrainian and Greek words.
    ("\u043coc\u043a\u0432a c\u043a\u0438\u0434\u043aa", "москва скидка"),
    ("BO\u0414A \u0432i\u0434 \u03bb\u03cc\u03b3o\u03c2", "вода від λόγος"),
]


@pytest.mark.parametrize(("one", "other"), NEW_IN_VERSION_2)
@pytest.mark.parametrize("analyzer", ANALYZERS)
def test_one_word_however_it_is_typed(one, other, analyzer):
    assert terms(one, analyzer) == terms(other, analyzer)
    assert spelled(one) == one.split()


@pytest.mark.parametrize(("one", "other"), NEW_IN_VERSION_2)
def test_version_1_keeps_those_spellings_apart(one, other):
    assert not set(terms(one, version=1)) & set(terms(other, version=1))


def test_spellings_that_differ():
    latin = "c C++ C# cafe café ab ba cop pec a o TO KAI 5mg hqðr"
    others = "🇩🇪 🇪🇩 か が сор рес а о ΤΟ ΚΑΙ ο 5μg hǫðr"
    found = terms(f"{latin} {others}")
    assert len(set(found)) == len(found) == 28


def test_words_side_by_side_are_not_mixed():
    assert terms("сор-cop сор東cop") == terms("сор cop сор 東 cop")


def test_a_text_with_many_mixed_words():
    assert terms("b\u0430nk сор " * 5000) == terms("bank сор") * 5000


SAMPLE = "Größe C++ ılık İyi ᴀb pаy 東京 한국 ไม้ أَسعار ی 🇩🇪👍™ ﬁ!"


@pytest.mark.parametrize(("version", "digest"), [(1, "efed1a06c2f6acc0"), (2, "321e32da9ab47556")])
def test_stored_terms_never_change(version, digest):
    found = [terms(SAMPLE, analyzer, version) for analyzer in ANALYZERS]
    assert hashlib.sha256(str(found).encode()).hexdigest()[:16] == digest


def test_the_unicode_table_never_changes():
    table = Path(characters.__file__).with_name("unicode.json").read_text()
    assert hashlib.sha256(table.encode()).hexdigest()[:16] == "69653401be15b9ae"


def test_the_unicode_table_agrees_with_python_on_what_both_know(trials):
    frozen, installed = characters.FrozenUnicode(), characters.InstalledUnicode()
    old = unicodedata.ucd_3_2_0
    for character in map(chr, range(0, 0x30000, trials(7, 1))):
        if old.category(character) != "Cn":
            assert frozen.kind(character) == installed.kind(character)
            assert frozen.fold(character) == installed.fold(character).translate(
                characters._SPELLINGS
            )


def test_letters_newer_than_python_3_11_are_letters():
    assert terms("\U00010d50\U00010d51") == terms("\U00010d70\U00010d71") != []  # Garay's cases
    assert spelled("\U00031350\U00031351")[-1] == "\U00031350\U00031351"  # Han, extension H
    assert terms("\U0001e030") == terms("а")


_AWKWARD = st.lists(st.sampled_from([*"ab c+#!.\n東京。한🇩ﬁ™а", "\u0301", "\u200b", "word"]))


@given(_AWKWARD.map("".join), st.sampled_from(ANALYZERS), st.integers(1, 9))
@settings(max_examples=400)
def test_cutting_a_text_into_sections_changes_nothing(text, analyzer, section_bytes):
    whole = locate(text, Analysis(analyzer))
    firsts = {each.term: each for each in reversed(whole)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokenizer, "_SECTION_BYTES", section_bytes)
        bags = tokenize([text.encode()] * 2, Analysis(analyzer))
        _, found = tokenizer.first_occurrences([text.encode()] * 2, Analysis(analyzer))
    for row in range(2):
        columns, counts = bags.counts.row(row)
        assert {*zip(bags.terms[columns], *found.row(row), strict=True)} == {*firsts.values()}
        counted = dict(zip(bags.terms[columns].tolist(), counts.tolist(), strict=True))
        assert counted == Counter(occurrence.term for occurrence in whole)


def test_pairs_and_character_grams():
    assert spelled("not so good", "pairs") == ["not", "so", "not so", "good", "so good"]
    assert terms("a b", "pairs")[2] != terms("b a", "pairs")[2]
    assert spelled("to Haus", "chars") == ["to", "Haus", "Hau", "Haus", "aus"]
    assert len(set(terms("hausboot", "chars")) & set(terms("rathaus", "chars"))) == 1


_SCRIPTS = st.characters(max_codepoint=0x24F) | st.sampled_from(
    "한국어닭がぱ東京ガйЁệṩ\u0323\u0307 "
)


@given(st.text(_SCRIPTS, max_size=12), st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]))
@settings(max_examples=400)
def test_unicode_forms_give_the_same_terms(text, form):
    assume("i" not in unicodedata.normalize("NFKD", text).lower())  # a dot above it is dropped
    assume("K" not in form or not set("йЁ") & set(text))  # º and the like are no look-alikes
    assert terms(unicodedata.normalize(form, text)) == terms(text)


@given(st.lists(st.text(max_size=30), max_size=6), st.sampled_from(ANALYZERS))
@settings(max_examples=300)
def test_bags_count_each_text_alone(texts, analyzer):
    bags = tokenize([text.encode() for text in texts], Analysis(analyzer))
    for row, text in enumerate(texts):
        columns, counts = bags.counts.row(row)
        found = dict(zip(bags.terms[columns].tolist(), counts.tolist(), strict=True))
        assert found == Counter(terms(text, analyzer))
        assert all(
            0 <= start < end <= len(text) for _, start, end in locate(text, Analysis(analyzer))
        )


def test_ascii_words_are_what_a_regular_expression_finds():
    rng = random.Random(0)
    text = "".join(rng.choices("abAB1_ .,-!?$\n", k=20_000))
    assert spelled(text) == re.findall(r"\w+|[!?$]", text)
    assert len(set(terms(text))) == len(set(re.findall(r"\w+|[!?$]", text.lower())))


def test_long_words_differ_in_every_letter_wherever_they_stand():
    words = ["a" * n for n in range(1, 70)] + [f"{'a' * n}b{'a' * (49 - n)}" for n in range(50)]
    alone = [terms(word)[0] for word in words]
    assert len(set(alone)) == len(words)
    assert terms(" ".join(words)) == alone == terms("\u3000".join(words).replace("b", "Ｂ"))


def test_the_character_that_expands_most():
    assert len(terms("ﷺ" * 1000)) == 3001


def test_a_text_with_too_many_distinct_terms_is_refused(monkeypatch):
    monkeypatch.setattr("textknn.common.limits.DOCUMENT_TERMS", 3)
    assert len(tokenize([b"a b c a b c", b"d e f"], Analysis()).terms) == 6
    with pytest.raises(LimitError, match=r"'w x y z'.* limit of 3 distinct terms"):
        tokenize([b"a b c", b"w x y z"], Analysis())
