import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from textknn import UsageError, metrics

FORMS = [
    tuple,
    np.array,
    lambda x: sparse.csr_array([x]),
    lambda x: sparse.csc_matrix([x]).T,
    lambda x: sparse.coo_array(np.array(x)),
]
ENTRIES = st.just(0.0) | st.integers(-(10**6), 10**6).map(lambda n: n / 1000)


def norms(x):
    return [norm(x) for norm in (metrics.l0, metrics.l1, metrics.l2, metrics.linf)]


def test_the_worked_examples():
    x, y = (1, 0, -1), (-1, 1, 0)
    assert metrics.cosine(x, y) == pytest.approx(-0.5)
    assert metrics.euclidean(x, y) == pytest.approx(math.sqrt(6))
    assert metrics.manhattan(x, y) == 4
    assert norms((1, 0, -1, 2)) == pytest.approx([3, 4, math.sqrt(6), 2])


@given(st.lists(st.tuples(ENTRIES, ENTRIES), min_size=1), *[st.sampled_from(FORMS)] * 2)
def test_every_form_agrees_with_scipy(pairs, first_form, second_form):
    x, y = map(list, zip(*pairs, strict=True))
    ours = first_form(x), second_form(y)
    assert metrics.euclidean(*ours) == pytest.approx(cdist([x], [y]).item())
    assert metrics.manhattan(*ours) == pytest.approx(cdist([x], [y], "cityblock").item())
    cosine = 1 - cdist([x], [y], "cosine").item() if any(x) and any(y) else 0
    assert metrics.cosine(*ours) == pytest.approx(cosine, abs=1e-12)
    assert norms(ours[0]) == pytest.approx([np.linalg.norm(x, n) for n in (0, 1, 2, np.inf)])


def test_a_sparse_vector_stays_sparse_and_its_repeats_add_up():
    x = sparse.coo_array(([3, -3, 1, 1], ([0] * 4, [5, 5, 10**11, 10**11])), (1, 10**12))
    assert norms(x) == [1, 2, 2, 2]


def test_extreme_entries_do_not_overflow():
    assert metrics.cosine([3e200, 4e200], [3e-200, 4e-200]) == pytest.approx(1)
    assert metrics.manhattan(np.uint8([1]), np.uint8([2])) == 1


@pytest.mark.parametrize("y", [[1], [[1, 2], [3, 4]], ["a", "b"], [1, math.nan], [1j, 1], None, 3])
def test_what_is_no_such_vector_is_refused(y):
    with pytest.raises(UsageError):
        metrics.euclidean([1, 2], y)
