import random
import re
import unicodedata
from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from textknn.analysis.tokenizer import locate, tokenize
from textknn.settings import ANALYZERS


def terms(text, analyzer="words"):
    return [occurrence.term for occurrence in locate(text, analyzer)]


def spelled(text, analyzer="words"):
    return [text[start:end] for _, start, end in locate(text, analyzer)]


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


def test_spellings_that_differ():
    found = terms("c C++ C# cafe café ab ba 🇩🇪 🇪🇩 أ ا か が")
    assert len(set(found)) == len(found) == 13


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
    assert terms(unicodedata.normalize(form, text)) == terms(text)


@given(st.lists(st.text(max_size=30), max_size=6), st.sampled_from(ANALYZERS))
@settings(max_examples=300)
def test_bags_count_each_text_alone(texts, analyzer):
    bags = tokenize([text.encode() for text in texts], analyzer)
    for row, text in enumerate(texts):
        columns, counts = bags.counts.row(row)
        found = dict(zip(bags.terms[columns].tolist(), counts.tolist(), strict=True))
        assert found == Counter(terms(text, analyzer))
        assert all(0 <= start < end <= len(text) for _, start, end in locate(text, analyzer))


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
