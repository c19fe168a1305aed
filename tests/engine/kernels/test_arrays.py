import numpy as np

from textknn.engine.kernels import arrays

LARGE = 2**23


def test_memory_is_not_used_again_while_a_view_of_it_lives():
    views = []
    for number in range(20):
        array = arrays.empty(LARGE, np.uint8)
        array[:] = number
        if number % 2:
            views.append((number, array[1:].reshape(1, -1).view(np.int8)[0, ::4096]))
    assert all((view == number).all() for number, view in views)


def test_an_array_has_its_full_length_whatever_was_freed_before():
    for length in LARGE, 3 * LARGE + 1, LARGE // 2, 2 * LARGE:
        array = arrays.empty(length, np.uint8)
        array[:] = 1
        assert np.count_nonzero(array) == length
        del array
