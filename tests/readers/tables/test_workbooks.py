"""Every kind of workbook gives the same rows, in memory that follows its filled cells."""

import datetime
import io
import subprocess
import sys

import office_files as files
import openpyxl
import pytest
import xlwt
from reading import pairs, write

from textknn.common.errors import InputError, LimitError
from textknn.readers import read

DAY = datetime.date(2024, 3, 1)
ROWS = [["text", "label"], ["the café is shut", "a"], ["two\nlines", 7], ["x", True], ["y", DAY]]
READ = [("the café is shut", "a"), ("two\nlines", "7"), ("x", "true"), ("y", "2024-03-01")]
CELLS = {(r, c): value for r, row in enumerate(ROWS) for c, value in enumerate(row)}


def xlsx(cells):
    book = openpyxl.Workbook()
    for (row, column), value in cells.items():
        book.active.cell(row + 1, column + 1, value)
    book.create_sheet("secret").sheet_state = "hidden"
    book.save(file := io.BytesIO())
    return file.getvalue()


def xls(cells):
    book = xlwt.Workbook()
    sheet, as_date = book.add_sheet("a"), xlwt.easyxf(num_format_str="YYYY-MM-DD")
    for (row, column), value in cells.items():
        sheet.write(row, column, value, *[as_date] * (value == DAY))
    book.add_sheet("secret").visibility = 1
    book.save(file := io.BytesIO())
    return file.getvalue()


def ods(cells):
    markup, last = "", (-1, 0)
    for (row, column), value in sorted(cells.items()):
        if row > last[0]:
            blank = f'<table:table-row table:number-rows-repeated="{row - last[0] - 1}"/>'
            markup, last = f"{markup}</table:table-row>{blank}<table:table-row>", (row, -1)
        kind = {int: "value", bool: "boolean-value", datetime.date: "date-value"}.get(type(value))
        typed = f'office:{kind}="{str(value).lower()}"' if kind else ""
        lines = "".join(f"<text:p>{line}</text:p>" for line in str(value).split("\n"))
        markup += f'<table:table-cell table:number-columns-repeated="{column - last[1] - 1}"/>'
        markup += f"<table:table-cell {typed}>{lines}</table:table-cell>"
        last = row, column
    markup = markup.removeprefix("</table:table-row>")
    sheets = f'<table:table table:name="a">{markup}</table:table-row></table:table>'
    sheets += '<table:table table:name="secret" table:style-name="h"/>'
    style = (
        '<style:style style:name="h"><style:table-properties table:display="false"/></style:style>'
    )
    return files.open_document("spreadsheet", sheets, styles=style)


STRAYS = [(xlsx, (180_000, 250)), (xlsx, (2, 16_383)), (xls, (65_000, 255)), (ods, (180_000, 250))]


@pytest.mark.parametrize("writer, stray", [(xlsx, None), (xls, None), (ods, None), *STRAYS])
def test_a_stray_cell_changes_no_row(tmp_path, writer, stray):
    name = f"a.{writer.__name__}"
    reader = read(write(tmp_path, {name: writer(CELLS | ({stray: "z"} if stray else {}))}) / name)
    assert pairs(reader) == READ
    assert any("hidden sheet" in line and "[secret]" in line for line in reader.summary())


@pytest.mark.parametrize("writer", [xlsx, xls, ods])
def test_columns_are_numbered_from_the_first_that_is_used(tmp_path, writer):
    name = f"a.{writer.__name__}"
    write(tmp_path, {name: writer({(r + 2, c + 3): value for (r, c), value in CELLS.items()})})
    assert pairs(read(tmp_path / name, text_columns=1, label_column=2)) == READ


@pytest.mark.skipif(sys.platform != "linux", reason="It asks /proc for the peak memory.")
def test_a_stray_cell_takes_no_memory(tmp_path):
    for number, (writer, stray) in enumerate(STRAYS):
        write(tmp_path, {f"{number}.{writer.__name__}": writer(CELLS | {stray: "z"})})
    script = (
        "import sys, textknn; print(len(list(textknn.read(sys.argv[1]))));"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path])
    documents, kilobytes = map(int, output.split())
    assert documents == len(READ) * len(STRAYS) and kilobytes < 200_000


def test_a_workbook_that_cannot_fit_is_refused(tmp_path):
    cell = '<table:table-cell table:number-columns-repeated="16000" office:value="1"/>'
    rows = f'<table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row>'
    made = {
        "a.ods": files.open_document("spreadsheet", f"<table:table>{rows}</table:table>"),
        "b.xlsx": files.zipped({"xl/workbook.xml": "", "xl/sharedStrings.xml": bytes(2**26)}),
    }
    for name in made:
        with pytest.raises(LimitError, match=r"memory=.*CSV"):
            list(read(write(tmp_path, made) / name, memory="256MB"))


EXCEL_2003 = """<?xml version="1.0"?><Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet"
xmlns:ss="urn:schemas-microsoft-com:office:spreadsheet"><Worksheet ss:Name="a"><Table>
<Row><Cell><Data>id</Data></Cell><Cell><Data>text</Data></Cell><Cell><Data>label</Data></Cell></Row>
<Row><Cell ss:Index="2"><Data>the café &amp; bar</Data></Cell><Cell><Data>a</Data></Cell></Row>
<Row><Cell/><Cell><Data>two&#10;lines</Data></Cell><Cell><Data>b</Data></Cell></Row>
</Table></Worksheet></Workbook>"""
WEB_PAGE = """<table><tr><td><table><tr><th colspan=2>Site<th>text<th>label
<tr><td rowspan=2>1<td>2<td>the <b>café</b> &amp; bar<td>a<tr><td>3<td>two<br>lines<td>b</table>"""
TEXT = 'text\tlabel\nthe café & bar\ta\n"two\nlines"\tb\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("markup", [EXCEL_2003, WEB_PAGE, TEXT], ids=["xml", "html", "tsv"])
def test_what_other_programs_save_as_xls(tmp_path, markup, encoding):
    write(tmp_path, {"a.xls": markup.encode(encoding)})
    assert pairs(read(tmp_path / "a.xls")) == [("the café & bar", "a"), ("two\nlines", "b")]


def test_a_workbook_with_a_password_is_called_encrypted(tmp_path):
    start = b"\x09\x08\x10\x00\x00\x06\x05\x00" + bytes(12)
    password_record = b"\x2f\x00\x06\x00" + bytes(6)
    made = {
        "a.xlsx": files.compound_file({"EncryptedPackage": b"x"}),
        "b.xls": files.compound_file({"Workbook": start + password_record}),
        "c.ods": files.zipped({"content.xml": "x", "META-INF/manifest.xml": "<encryption-data/>"}),
    }
    for name in made:
        with pytest.raises(InputError, match=f"{name}: encrypted"):
            list(read(write(tmp_path, made) / name))
