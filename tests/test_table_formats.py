import datetime
import zipfile

import numpy as np
import openpyxl
import pytest

from dfnc_nipype import InputError
from dfnc_nipype.io import workbooks
from dfnc_nipype.io.cells import to_numbers
from dfnc_nipype.io.tables import read_columns, read_rows
from tests.test_participants import listed, participants


@pytest.fixture
def text(tmp_path):
    def write(content):
        (path := tmp_path / "a.csv").write_text(content)
        return path

    return write


@pytest.mark.parametrize(
    "rows",
    [
        '02,"tall,30\n03,x,40\n04,y,50\n',
        '02,",30\n03,",40\n04,y,50\n',
        '02,"tall,30\n03,x,40\n04,"y",50\n',
        '02,"tall\n03,x"\n04,y,50\n05,y,50\n06,y,50\n',
        '02,"tall,30\n' + "03,x,40\n" * 40_000,
    ],
    ids=["never closed", "ditto marks", "closed by another", "short rows", "long"],
)
def test_a_row_that_swallows_others_is_refused(text, rows):
    with pytest.raises(InputError, match="line 3, column note: a quotation mark"):
        read_columns(text("id,note,age\n01,x,20\n" + rows))


def test_a_quoted_cell_may_span_lines(text):
    cells, lines, _ = read_rows(text('id,note,age\n01,"moved,\nslept",20\n02,5" tall,30\n'))
    assert (cells[1:], lines) == ([["01", "moved,\nslept", "20"], ["02", '5" tall', "30"]], [1, 2, 4])


def test_a_number_that_a_comma_splits_is_refused(text):
    with pytest.raises(InputError, match="line 3 has more cells than the first line, so 1,010 may be one number"):
        read_columns(text("id,time,note\n01,870,\n02,1,010,\n03,990,\n"))
    assert read_columns(text("id,time,age\n01,870,20,\n02,990,30,\n"))["age"] == ["20", "30"]


def test_a_code_fence_is_no_row(text):
    assert read_columns(text("```csv\nname,x\nCuneus,4\n```\n")) == {"name": ["Cuneus"], "x": ["4"]}


def test_an_empty_cell_between_spaces_is_refused(text):
    with pytest.raises(InputError, match="line 3 has 2 cells"):
        read_columns(text("id age iq\n01 20  100\n02     110\n03 30  120\n"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([["0,5", "1,010"], ["n/a", "−990"]], [[0.5, 1.01], [np.nan, -990]]),
        ([["512,345", "1,010"], ["498,100", "0"]], [[512.345, 1.01], [498.1, 0]]),
        ([["1.010", "990"], ["12.5", "."]], [[1.01, 990], [12.5, np.nan]]),
        ([["999", "870.5"], ["640.1", "910"]], [[999, 870.5], [640.1, 910]]),
        ([["4.5", "-99", "10"]], [[4.5, -99, 10]]),
        ([["1", "2", "999"]], [[1, 2, 999]]),
    ],
)
def test_numbers_of_signals(cells, expected):
    np.testing.assert_array_equal(to_numbers(cells, "a.csv", [1, 2]), expected)


@pytest.mark.parametrize(
    ("others", "cell", "cause"),
    [
        ("870", "1,010", "may be 1010 or 1.010"),
        ("870", "1.010", "may be 1010 or 1.010"),
        ("870", "1 010", "may be one number or several"),
        ("0.5", "0,5", "has a decimal comma"),
        ("0.5", "#VALUE!", "is no number"),
        ("0.5", "999", "looks like a code"),
        ("870", "-9999", "looks like a code"),
    ],
)
def test_unclear_numbers_of_signals_are_refused(others, cell, cause):
    with pytest.raises(InputError, match=f"a.csv: line 7, value 2: '{cell}' {cause}"):
        to_numbers([[others, others], [others, cell]], "a.csv", [6, 7])


@pytest.fixture
def workbook(tmp_path):
    def write(merged=(), hidden=(), **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
            for cells in merged:
                sheet.merge_cells(cells)
        book.save(path := tmp_path / "a.xlsx")
        return path

    return write


def rewrite(path, *replacements):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for old, new in replacements:
        assert any(old in content for content in parts.values()), old
        parts = {name: content.replace(old, new) for name, content in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def test_a_workbook_as_people_lay_it_out(workbook):
    rows = [
        [None, "Our study"],
        [],
        [None, "ID", "Group", "Seen", "Ratio"],
        [None, 1.0, "A\u00a0", datetime.date(2020, 1, 2), 0.1 + 0.2],
        [None, "02", None, None, 1e-7],
        [None, 3, "B"],
    ]
    assert read_columns(workbook(data=rows, old=[["x"]], hidden=["old"], merged=["B1:E1", "C4:C5"])) == {
        "id": ["1", "02", "3"],
        "group": ["A", "A", "B"],
        "seen": ["2020-01-02", "", ""],
        "ratio": ["0.3", "1e-07", ""],
    }


def test_a_stored_number_has_one_reading_and_typed_text_may_have_two(workbook):
    people = participants(workbook(data=[["id", "a", "b"], [1, 990, 990], [2, 1.125, "1,125"]]), ["01", "02"])
    assert listed(people.column("a")) == [990, 1.125]
    with pytest.raises(InputError, match="row 3, column b: '1,125'"):
        people.column("b")


def test_the_sheet_must_be_certain(workbook):
    data = [["subject", "age"], [1, 20]]
    path = workbook(codebook=[["variable", "meaning"], ["age", "years"]], data=data)
    assert listed(participants(path, ["01"]).column("age")) == [20]
    with pytest.raises(InputError, match="has the sheets codebook and data"):
        read_columns(path)
    with pytest.raises(InputError, match="the sheets first and second each list participants"):
        participants(workbook(first=data, second=data), ["01"])


def test_a_formula_needs_its_value(workbook):
    path = workbook(data=[["id", "age", "months"], [1, 20, "=B2*12"], [2, 30, '=""']])
    assert listed(participants(path, ["01"]).column("age")) == [20]
    for change in ([], [(b"<f>B2*12</f><v></v>", b"<f>B2*12</f><v>0</v>")]):
        rewrite(path, *change)
        with pytest.raises(InputError, match="row 2, column months: .* a formula without a value"):
            participants(path, ["01"]).column("months")
    rewrite(path, (b' fullCalcOnLoad="1"', b""), (b'<c r="C3"', b'<c r="C3" t="str"'))
    assert listed(participants(path, ["01", "02"]).column("months")) == [0, None]


def test_workbooks_that_cannot_be_read(workbook, tmp_path, monkeypatch):
    for name, cause in (("b.xls", "Save it as .xlsx"), ("b.xlsx", "without a password")):
        (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0")
        with pytest.raises(InputError, match=cause):
            read_rows(tmp_path / name)
    with pytest.raises(InputError, match="the table is empty"):
        read_rows(workbook())
    monkeypatch.setattr(workbooks, "MAX_TEXT_BYTES", 10**5)
    with pytest.raises(InputError, match="unpacks to over the limit"):
        read_rows(workbook(data=[[0] * 100] * 100))
