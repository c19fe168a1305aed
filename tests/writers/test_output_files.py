import datetime
import io
import json
import os

import openpyxl
import pytest

from textknn.common.errors import LimitError, UsageError
from textknn.readers import read
from textknn.writers.files import check_output, open_output
from textknn.writers.jsonl import json_line
from textknn.writers.tables import write_table


def test_a_new_output_is_private_and_a_replaced_one_keeps_its_mode(tmp_path):
    path = tmp_path / "out"
    for expected in 0o600, 0o664:
        with open_output(path) as file:
            file.write(b"secret")
        assert path.stat().st_mode & 0o777 == expected
        path.chmod(0o664)
    assert os.listdir(tmp_path) == ["out"]


def test_a_file_that_appears_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(UsageError, match="exists"), open_output(tmp_path / "out", overwrite=False):
        (tmp_path / "out").write_text("mine")
    assert (tmp_path / "out").read_text() == "mine" and os.listdir(tmp_path) == ["out"]


def test_no_output_goes_into_the_index_or_its_shards(tmp_path):
    (tmp_path / "shards").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "shards")
    for path, index in ("a.db", "a.db"), ("a.db-wal", "a.db"), ("link/new.csv", "shards"):
        with pytest.raises(UsageError, match="`report=`"):
            check_output(tmp_path / path, index=tmp_path / index, argument="report")
    check_output(tmp_path / "shards.csv", index=tmp_path / "shards")


def test_a_json_line_is_safe_for_a_terminal_and_loses_nothing():
    for record in {"text": "é\x1b\x9b\u202e\u2028"}, {"id": 10**30, "text": "é\u202e"}:
        line = json_line(record)
        assert json.loads(line) == record and line.decode()[:-1].isprintable()


def test_a_workbook_has_no_formulas_and_keeps_every_cell(tmp_path):
    cells = ["=1+1", "{=A1}", "<r></is><f>1</f><is></r>", "http://a.example", "007", "1.50", "1e5"]
    typed = {"12": 12, "-0.5": -0.5, "2024-02-29": datetime.datetime(2024, 2, 29)}
    with open_output(tmp_path / "a.xlsx") as file:
        write_table(file, "xlsx", ["=text"], [{"=text": cell} for cell in [*cells, *typed]])
    written = [cell for (cell,) in openpyxl.load_workbook(tmp_path / "a.xlsx").active]
    assert [cell.value for cell in written] == ["=text", *cells, *typed.values()]
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in written)
    assert [d.text for d in read(tmp_path / "a.xlsx", labelled=False)] == [*cells, *typed]


def test_a_cell_too_long_for_a_workbook_is_not_cut_silently():
    with pytest.raises(LimitError, match=r"'text' in row 2 .*\.csv"):
        write_table(io.BytesIO(), "xlsx", ["text"], [{"text": "x" * 32_768}])
