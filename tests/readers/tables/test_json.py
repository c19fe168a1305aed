import gzip
import json

import pytest
from reading import pairs, reader_fixture

from textknn.common.errors import InputError
from textknn.readers import read

RECORDS = [{"text": "Café\u2028au lait", "label": "a b"}, {"text": "two words", "label": "null"}]
PAIRS = [(record["text"], record["label"]) for record in RECORDS]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


reader = reader_fixture("rows.jsonl")


SAVED_AS = {
    "lines": LINES,
    "crlf": LINES.replace("\n", "\r\n"),
    "cr": LINES.replace("\n", "\r"),
    "blank lines": "\n" + LINES.replace("\n", "\n  \n"),
    "byte-order mark": LINES.encode("utf-8-sig"),
    "utf-16": LINES.encode("utf-16"),
    "gzip": gzip.compress(LINES.encode()),
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2).encode("utf-8-sig"),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "wrapped": json.dumps({"version": 2, "data": RECORDS}),
    "pandas' columns": json.dumps(
        {name: {row: record[name] for row, record in enumerate(RECORDS)} for name in RECORDS[0]}
    ),
    "pairs": json.dumps(PAIRS),
    "a pair a line": "\n".join(map(json.dumps, PAIRS)),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_json_reads_the_same_however_it_was_saved(reader, form):
    assert pairs(reader(SAVED_AS[form])) == PAIRS


def test_labels_are_strings_as_typed(reader):
    labels = ["1", "1.0", "7.5", "true", '" 007 "', '["a", 2, "a"]', "0", "null", "NaN", "[]"]
    rows = reader("".join(f'{{"text": "x", "label": {label}}}\n' for label in labels))
    assert [row.label for row in rows] == ["1", "1", "7.5", "true", "007", ("a", "2"), "0", ()]
    assert rows.skipped == 2


@pytest.mark.parametrize("wrap", ["{}", "[{}]"])
def test_half_an_emoji_is_replaced(reader, wrap):
    assert pairs(reader(wrap.format(r'{"text": "a\ud83d", "label": "x"}'))) == [("a\ufffd", "x")]


def test_malformed_json_names_file_and_line(reader):
    with pytest.raises(InputError, match=r"rows.jsonl:20001 is not valid JSON"):
        list(reader(LINES * 10_000 + '{"text": "cut\n' + LINES))
    array = "[\n" + LINES.replace("\n", ",\n") * 10_000
    with pytest.raises(InputError, match=r"rows.jsonl:20002 is not valid JSON"):
        list(reader(array + "{oops}]"))
    with pytest.raises(InputError, match="never closed"):
        list(reader(array[:-2]))


def test_json_in_another_encoding_asks_for_it(reader):
    content = '{"text": "café", "label": "a"}'.encode("cp1252")
    with pytest.raises(InputError, match="encoding"):
        list(reader(content))
    assert pairs(reader(content, encoding="cp1252")) == [("café", "a")]


def test_a_long_array_is_numbered_and_whole(reader):
    records = [{"text": f"é {'x' * (n % 97)} {n}", "label": n} for n in range(1, 20_000)]
    found = [(d.text, d.label, d.row) for d in reader(json.dumps(records), "rows.json")]
    assert found == [(r["text"], str(r["label"]), r["label"]) for r in records]


def test_an_export_brings_its_ids_and_settings(reader):
    first = {"text": " a\r\n", "label": "x", "textknn": {"analyzer": "chars"}}
    rows = reader(f"{json.dumps(first)}\n" + '{"text": "b", "label": "y", "id": "7"}\n')
    documents = iter(rows)
    assert next(documents)[:3] == ("a", "x", None)
    assert rows.report.index_settings == {"analyzer": "chars"}
    assert next(documents)[:3] == ("b", "y", "7")


def test_fasttext_labels_leave_the_text(reader):
    content = "__label__a __label__b one, two\n\nthree __label__c four\nno label\n"
    rows = reader(content, "train.txt")
    assert pairs(rows) == [("one, two", ("a", "b")), ("three four", ("c",))]
    assert rows.skipped == 1
    texts = [d.text for d in reader(content, "train.txt", labelled=False)]
    assert texts == ["one, two", "", "three four", "no label"]
    assert pairs(reader("__label__a one\n__label__b two", "t")) == [("one", "a"), ("two", "b")]


@pytest.mark.parametrize("number", [2**64 - 1, 2**64 + 1, -(2**63) - 1, 10**40 + 1])
def test_a_long_integer_is_never_rounded(number, reader):
    line = json.dumps({"id": number, "text": "a", "label": "x"})
    assert [document.id for document in reader(line, id_column="id")] == [str(number)]
    ((document, record),) = reader(line, labelled=False).with_records()
    assert (document.id, record["id"]) == (str(number), number)


def test_an_id_that_was_saved_rounded_is_refused(reader):
    with pytest.raises(InputError, match=r"jsonl:1: .* save the ids as text"):
        list(reader('{"key": 1.8446744e19, "text": "a", "label": "x"}', id_column="key"))


def test_a_cell_missing_from_pandas_columns_costs_only_its_row(reader):
    columns = {"text": {"0": "one", "2": "three"}, "label": {"0": "a", "1": "b", "2": "c"}}
    found = reader(json.dumps(columns))
    assert {(document.text, document.label) for document in found} == {("one", "a"), ("three", "c")}
    assert found.skipped == 1


def test_an_export_from_label_studio(tmp_path):
    def annotation(*choices, **more):
        return {"result": [{"from_name": "topic", "value": {"choices": choices}}], **more}

    tasks = {
        "the fan is loud": [annotation("login"), annotation("hardware")],
        "my key is refused": [annotation("login", ground_truth=True), annotation("hardware")],
        "no one has read this": [],
        "this was passed over": [annotation("login", was_cancelled=True)],
    }
    export = [
        {"id": n, "data": {"text": text}, "annotations": given, "predictions": [annotation("x")]}
        for n, (text, given) in enumerate(tasks.items())
    ]
    (path := tmp_path / "export.json").write_text(json.dumps(export))
    expected = [("the fan is loud", "hardware"), ("my key is refused", "login")]
    assert pairs(read(path)) == pairs(read(path, label_column="topic")) == expected
    assert [document.text for document in read(path, labelled=False)] == list(tasks)
