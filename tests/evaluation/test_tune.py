import math
import random

import pytest
from helpers import made_up

from textknn import Index, evaluate, tune
from textknn.common.settings import VOTES


def twins(count=150):
    """Only a text's twin knows its label, so more neighbours can only outvote it."""
    rng = random.Random(0)
    rows = [(f"common u{n}", rng.choice("abc")) for n in range(count)]
    return zip(*((f"{text} {end}", label) for text, label in rows for end in "xy"), strict=True)


def test_a_clear_gain_is_stored_and_a_dry_run_stores_nothing():
    with Index() as index:
        index.add(*twins())
        before = index.info().settings
        dry = tune(index, vote="majority", dry_run=True)
        assert index.info().settings == before
        result = tune(index, vote="majority")
        assert result.improved
        assert (result.settings.k, result.candidates) == (1, dry.candidates)
        assert index.info().settings == result.settings.record()
        assert evaluate(index).accuracy == result.winner.score > result.default.score


def test_a_gain_within_noise_leaves_the_defaults():
    with Index() as index:
        index.add(*made_up(1, 120))
        defaults = index.info().settings
        index.configure(k=2, vote="weighted")
        result = tune(index)
        assert max(one.gain for one in result.candidates) > 0
        assert not result.improved
        assert index.info().settings == defaults


@pytest.mark.parametrize("regression", [False, True])
def test_each_candidate_scores_as_evaluate_does(regression, shrink):
    shrink(4000)
    texts, labels = made_up(2, 90, labels="123")
    with Index(regression=regression) as index:
        index.add(texts, labels)
        result = tune(index, dry_run=True)
        assert len({one.settings.vote for one in result.candidates}) == 3
        for settings, _, score, interval, gain, _ in result.candidates[::4]:
            scored = evaluate(index, **settings.record())
            assert score == pytest.approx(getattr(scored, result.measure))
            assert interval == pytest.approx(scored.accuracy_interval)
            assert gain == pytest.approx((score - result.default.score) * (-1) ** regression)


def test_z_is_mcnemars_statistic():
    with Index() as index:
        index.add(*twins(100))
        result = tune(index, vote="majority", dry_run=True)
    # The winner makes no mistake, so the two differ on just the defaults' mistakes.
    assert result.winner.score == 1
    assert result.winner.z == pytest.approx(math.sqrt(200 * (1 - result.default.score)))


def test_hopeless_candidates_drop_out_of_a_bounded_sample():
    with Index() as index:
        index.add(*twins(400))
        index.configure(metric="manhattan")
        result = tune(index, sample=600)
        assert index.info().settings["metric"] == "manhattan"
    assert (result.sample, result.texts, result.winner.texts) == (600, 800, 600)
    assert result.candidates[-1].texts < 600
    assert result.candidates[-1].gain < 0


def test_a_decisive_lead_ends_the_comparison():
    with Index() as index:
        index.add(*twins(400))
        result = tune(index, vote="majority", weighting="idf")
        assert result.sample == 800  # several challengers are ahead of the defaults
    with Index() as index, pytest.MonkeyPatch.context() as patch:
        patch.setitem(VOTES, "majority", VOTES["majority"]._replace(tuning_ks=(1,)))
        index.add(*twins(400))
        result = tune(index, vote="majority", weighting="idf")
    assert result.improved
    assert result.sample == result.winner.texts < 800


def test_several_labels_are_tuned_by_f1():
    texts, labels = twins(60)
    with Index() as index:
        index.add(texts, [[label, "all"] for label in labels])
        result = tune(index, vote="majority")
    assert (result.measure, result.settings.k, result.winner.score) == ("f1", 1, 1)


def test_a_better_analyser_is_named_with_the_score_that_it_would_get():
    """No two texts share a word, but those of a label share the start of one."""
    stems = ["transfer", "refund", "balance"] * 30
    texts = [f"{stem}{chr(97 + n % 26)}{chr(97 + n // 26)}" for n, stem in enumerate(stems)]
    with Index() as index, Index(analyzer="chars") as chars, Index(keep_text=False) as bare:
        for one in index, chars, bare:
            one.add(texts, stems)
        result = tune(index)
        assert (result.better_analyzer, index.info().analyzer) == ("chars", "words")
        assert "rebuild `analyzer='chars'`" in result.notes[0]
        assert result.analyzers[0].score == evaluate(chars).accuracy > 0.9
        assert tune(chars).better_analyzer is None
        assert tune(bare).analyzers == []
