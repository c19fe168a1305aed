import numpy as np
import pytest

from textknn.engine.kernels.jit import kernel
from textknn.engine.vote.cholesky import BLOCK, solve


@kernel
def solve_from_python(system, width, size, partial, solution):
    solve(system, width, size, partial, solution)


@pytest.mark.parametrize("size", [BLOCK, 16, 20, 64, 100])
def test_the_solver_agrees_with_lapack(size):
    rng, width = np.random.default_rng(size), (size // 16 + 1) * 16
    vectors = rng.normal(size=(size, 7))  # Low rank, as near-copies are.
    matrix, right = vectors @ vectors.T + 0.3 * np.eye(size), rng.normal(size=size)
    system = rng.normal(size=(size + 1, width))  # The solver must ignore the upper triangle.
    system[np.tril_indices(size)] = matrix[np.tril_indices(size)]
    system[size, :size] = right
    solution = np.empty(width)
    solve_from_python(system.ravel(), width, size, np.empty((2, width)), solution)
    np.testing.assert_allclose(solution[:size], np.linalg.solve(matrix, right), atol=1e-9)
