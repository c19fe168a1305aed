import numpy as np
import pytest

from textknn.engine.kernels.csr import Csr, offsets_of
from textknn.engine.segments.postings import decode_posting_list, encode_postings

TFS = [1, 1, 1, 2, 47, 48, 49, 255, 256, 65_535, 65_536, 65_537, 2**20]


def encoded(lists, num_docs):
    postings = Csr(
        offsets_of(np.array([len(found) for found in lists])),
        np.array([doc_id for found in lists for doc_id in found], np.uint32),
        np.array([tf for found in lists for tf in found.values()], np.uint32),
    )
    terms = np.arange(len(lists), dtype=np.uint64)
    table = encode_postings(terms, postings, np.arange(len(lists)), num_docs)
    return np.split(table.payload, table.offsets[1:-1])


@pytest.mark.parametrize("num_docs", [1, 255, 257, 5_000, 65_536])
def test_lists_of_every_density_decode_to_what_was_encoded(num_docs):
    rng = np.random.default_rng(num_docs)
    lists = []
    for length in 1, 3, 12, 13, num_docs // 20, num_docs // 20 + 30, num_docs:
        doc_ids = np.sort(rng.permutation(num_docs)[: max(length, 1)]).tolist()
        lists.append(dict(zip(doc_ids, rng.choice(TFS, len(doc_ids)).tolist(), strict=True)))
    assert [decode_posting_list(data, num_docs) for data in encoded(lists, num_docs)] == lists


def test_the_bytes_are_those_of_the_file_format():
    sparse, dense = encoded([{3: 1, 5: 2, 9: 65_538}, dict.fromkeys(range(20), 1) | {20: 49}], 30)
    assert sparse.view("<u2").tolist() == [1, 3, 5, 2, 9, 2, 9, 1, 9, 0]
    assert dense.tolist() == [255, 255] + [48] * 20 + [0] * 236 + [20, 0, 49, 0]
