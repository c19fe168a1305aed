import numpy as np
import pytest

from textknn.engine.kernels.csr import Csr, offsets_of
from textknn.engine.kernels.jit import kernel
from textknn.engine.vote.gram import Panel, gram
from textknn.engine.vote.ridge import weight_in_place


@kernel
def gram_from_python(bags, rows, query, panel, products, width):
    gram(bags, rows, bags, query, panel, products, width, len(rows))


@pytest.mark.parametrize("base", [0, 2**31 - 5], ids=["new", "base about to restart"])
@pytest.mark.parametrize("size", [1, 16, 17, 50])
def test_products_equal_a_dense_multiplication(size, base):
    rng = np.random.default_rng(size)
    tfs = rng.integers(1, 9, (60, 200)) * (rng.random((60, 200)) < rng.random((60, 1)) ** 2)
    columns = np.nonzero(tfs)[1].astype(np.uint32)
    bags = Csr(offsets_of((tfs > 0).sum(axis=1)), columns, tfs[tfs > 0].astype(np.uint32))
    weights = rng.random(200)
    vectors = np.where(tfs, 1 + np.log(np.maximum(tfs, 1)), 0) * np.sqrt(weights)
    bags, panel = weight_in_place(bags, weights), Panel.sized(bags, 200)
    panel.terms["factor"][:200] = factors = rng.choice([1, 1, 0.5, 3], 200)
    panel.base[0] = base
    for query in range(3):  # Each call must leave the panel ready for the next.
        rows, products = rng.permutation(60)[:size], np.zeros((size + 1, 64))
        gram_from_python(bags, rows, query, panel, products.ravel(), 64)
        expected = vectors[[*rows, query]] * factors @ vectors[rows].T
        np.testing.assert_allclose(np.tril(products[:, :size]), np.tril(expected), rtol=1e-6)
