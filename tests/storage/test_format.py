"""An index of each released format opens whole. The fixtures are never written again."""

import json
import lzma

import pytest
from helpers import ROOT, outcome

from textknn import Index
from textknn.storage.schema import FORMAT_VERSION

FIXTURES = ROOT / "tests" / "fixtures"
QUERIES = ["claim your prize", "dinner on Friday?", "CAFÉ 東京 c++ 🇩🇪 한국어"]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_it_answers_as_a_fresh_index_and_can_still_change(version, tmp_path):
    (tmp_path / "old.db").write_bytes(
        lzma.decompress((FIXTURES / f"v{version}.db.xz").read_bytes())
    )
    rows = list(map(json.loads, (FIXTURES / f"v{version}.jsonl").read_text().splitlines()))
    with Index(tmp_path / "old.db") as old, Index() as fresh:
        old.check()
        fresh.add(*([row.get(field) for row in rows] for field in ("text", "label", "id")))
        assert json.loads(json.dumps(list(old.export()))) == rows
        assert outcome(old, QUERIES) == outcome(fresh, QUERIES)
        for index in old, fresh:
            index.add(["a prize for dinner"], ["new"])
            assert index.forget([rows[0]["text"]]) == 1
            index.compact()
        assert outcome(old, QUERIES) == outcome(fresh, QUERIES)
        old.check()
