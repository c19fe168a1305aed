import contextlib

from textknn.common.threads import ThreadPool
from textknn.engine.search.batching import Pace, in_batches


def test_balancing_the_last_batches_keeps_their_order_and_their_limit():
    texts, sizes = ["x" * 300_000, *map(str, range(599))], []
    with contextlib.closing(ThreadPool(6)) as workers:
        found = in_batches(lambda b: sizes.append(len(b)) or b, texts, 100, 10**6, workers)
        assert list(found) == texts
    assert max(sizes) == 100


def test_every_thread_gets_the_same_share_of_the_texts():
    sizes = []
    with contextlib.closing(ThreadPool(3)) as workers:
        list(in_batches(lambda b: sizes.append(len(b)) or b, ["x"] * 690, 100, 10**6, workers))
    shares = [sum(sorted(sizes)[thread::3]) for thread in range(3)]
    assert sum(shares) == 690 and max(shares) < 1.05 * min(shares)


def test_a_quick_job_is_not_divided():
    sizes = []
    with contextlib.closing(ThreadPool(2)) as workers:
        for pace in Pace(quick=10**6), Pace(quick=1):
            list(
                in_batches(
                    lambda b: sizes.append(len(b)) or b, ["x"] * 60, 100, 10**6, workers, pace
                )
            )
    assert sizes[0] == sum(sizes[1:]) == 60 and len(sizes) == 3
