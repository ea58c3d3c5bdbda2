import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dfnc_nipype import InputError
from dfnc_nipype.statistics.options import TableOptions
from dfnc_nipype.statistics.participants import read_participants
from dfnc_nipype.statistics.sites import read_sites
from tests.studies import SignalStudy, read


def participants(path, runs, id_column=None, na_values=()):
    """``runs`` are such as ``01`` or, with a session, ``01:pre``."""
    cells = [(f"sub-{run.partition(':')[0]}", run.partition(":")[2] or None) for run in runs]
    frame = pd.DataFrame(cells, columns=["participant_id", "session"]).dropna(axis=1, how="all")
    return read_participants(TableOptions(participants_file=str(path), id_column=id_column, na_values=na_values), frame)


@pytest.fixture
def table(tmp_path):
    def read(text, runs=("01", "02", "010"), **options):
        (path := tmp_path / "people.csv").write_bytes(text.encode())
        return participants(path, runs, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "participant_id\tgroup\tage\nsub-01\tA\t20.5\nsub-02\tB\tn/a\nsub-010\tA\t31\n",
        "\ufeffParticipant ID;Group;AGE\r\n010;a;31\r\n;;\r\n01;A;20,5\r\n02;B;\r\n",
        'Our study,,\n\nSubj,group ,age\n"sub-01",A,20.5\nSUB-02, B,NA\nsub-010,A,31.0\nsub-99,C,1\n',
    ],
)
def test_participants_as_people_save_them(table, text):
    assert table(text).column("Age").by_person().to_dict() == {"sub-01": 20.5, "sub-010": 31}
    assert table(text).column("group").by_person().to_dict() == {"sub-01": "A", "sub-02": "B", "sub-010": "A"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,20\n001,30\n10,40", "both 001 and 1 could be sub-01"),
        ("01,20\n02,thirty\n010,40", "'thirty' for sub-02"),
        ("01,20\n01,21\n02,3", "sub-01 is listed twice"),
    ],
)
def test_ambiguous_participants_are_refused(table, rows, cause):
    with pytest.raises(InputError, match=cause):
        table("participant_id,age\n" + rows).column("age")


@pytest.fixture
def values(table):
    """What the cells of one column are read as."""

    def read(cells, categorical=False, separator="\t", **options):
        people = [f"p{number}" for number in range(len(cells))]
        rows = "".join(f"{person}{separator}{cell}\n" for person, cell in zip(people, cells, strict=True))
        return listed(table(f"participant_id{separator}x\n{rows}", people, **options).column("x", categorical))

    return read


def listed(column):
    return [None if pd.isna(value) else value for value in column.by_run]


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1,010", "0,990", "2"], ";", [1.01, 0.99, 2]),
        (["1.010", "12.5", "990"], ";", [1.01, 12.5, 990]),
        (["1.125", "2.375", "3"], "\t", [1.125, 2.375, 3]),
        (["512.333", "498.667", "505"], ",", [512.333, 498.667, 505]),
        (["−3", "1e2", "-", "."], "\t", [-3, 100, None, None]),
        (["110", "112", "99"], "\t", [110, 112, 99]),
        (["61", "85", "99"], "\t", [61, 85, 99]),
        (["420", "810", "999"], "\t", [420, 810, 999]),
        (["-120", "-99", "40"], "\t", [-120, -99, 40]),
        (["-1", "1", "1"], "\t", [-1, 1, 1]),
        (["-9", "-1", "0", "4"], "\t", [-9, -1, 0, 4]),
    ],
)
def test_numbers_with_one_reading(values, cells, separator, expected):
    assert values(cells, separator=separator) == expected


@pytest.mark.parametrize(
    ("cells", "separator", "cause"),
    [
        (["870", "990", "1,010", "1,300"], "\t", "line 4, column x: '1,010' for sub-p2 may be 1010 or 1.010"),
        (["870", '"1,010"'], ",", "may be 1010 or 1.010"),
        (["1,010", "1,300"], "\t", "may be 1010 or 1.010"),
        (["990", "1.010"], ";", "may be 1010 or 1.010"),
        (["990", "1.010"], "\t", "may be 1010 or 1.010"),
        (["1.300", "1.010"], ";", "may be 1300 or 1.300"),
        (["2,5", "1.010"], "\t", "may be 1010 or 1.010"),
        (["1 010", "1\u202f300"], "\t", "'1 010' for sub-p0 may be one number or several"),
        (["1,010.5", "1'300"], "\t", "without separators of thousands"),
        (["2.5", "3,5"], "\t", "Use one decimal mark"),
        (["25¹", "30", "31"], "\t", "'25¹' for sub-p0 is no number"),
        (["pending", "pending", "pending", "5", "7"], "\t", "'pending' for sub-p0 is no number"),
        (["inf", "3"], "\t", "infinite"),
        (["1", "#DIV/0!"], "\t", "a spreadsheet's error"),
    ],
)
def test_a_cell_that_is_no_certain_number_is_refused(values, cells, separator, cause):
    with pytest.raises(InputError, match=cause):
        values(cells, separator=separator)


def test_other_columns_show_the_decimal_mark_but_do_not_overrule_the_sizes(table):
    people = table("id;age;ratio;time\n01;20,5;1,125;990\n02;31;2,250;1,010\n", ["01", "02"])
    assert listed(people.column("ratio")) == [1.125, 2.25]
    with pytest.raises(InputError, match="1010 or 1.010"):
        people.column("time")


@pytest.mark.parametrize(
    ("others", "code"),
    [
        (["85", "130"], "-9999"),
        (["85", "130"], "−999.0"),
        (["85", "130"], "999"),
        (["85", "130"], "-1"),
        (["8", "12"], "99"),
        (["0", "4000"], "-99"),
        (["-2.5", "1.5"], "9999"),
        (["1", "2"], "-9"),
        (["1400000", "1600000"], "9999"),
        (["L", "R"], "-9999"),
        (["L", "R"], "?"),
    ],
)
@pytest.mark.parametrize("categorical", [False, True])
def test_a_code_for_missing_is_refused_until_it_is_declared(values, others, code, categorical):
    with pytest.raises(InputError, match="line 4, column x: .* code for a missing value.* pass na_values"):
        values([*others, code], categorical)
    assert values([*others, code], categorical, na_values=[code]) == [*values(others, categorical), None]


def test_declaring_codes(values, table):
    assert values(["85", "-9999.0", "-9999", "Refused"], na_values=["-9999", "refused"]) == [85, None, None, None]
    assert values(["8", "12", "99"], na_values=["not:99"]) == [8, 12, 99]
    assert values(["EU", "NA", "n/a"], na_values=["not:NA"]) == ["EU", "NA", None]
    with pytest.raises(InputError, match="'-999' for sub-p3"):
        values(["85", "90", "-9999", "-999"], na_values=["-9999"])
    people = table("id,age,iq\n01,99,99\n02,8,104\n010,9,120\n", na_values=["Age=99"])
    assert (listed(people.column("age")), listed(people.column("iq"))) == ([None, 8, 9], [99, 104, 120])


def test_only_the_cells_that_are_used_are_refused(table):
    text = "id\tses\tiq\tnote\tNote\n01\t1\t-9999\t1,010\ta\n01\t2\t90\t870\tb\n02\t2\t110\t\t\n03\t2\t-9999\t\t\n"
    assert listed(table(text, ["01:2", "02:2"]).column("iq")) == [90, 110]


def test_headings_that_differ_only_in_signs(table):
    people = table("id,CD4+,CD4-\n01,1,2\n", ["01"])
    assert (listed(people.column("CD4+")), listed(people.column("CD4-"))) == ([1], [2])
    with pytest.raises(InputError, match="two columns are called cd4"):
        people.column("cd4")


@pytest.mark.parametrize(
    "cells",
    [
        ["+", "-"],
        ["AA", "Aa", "aa"],
        ["A/A", "A/a", "a/a"],
        ["None", "Lithium"],
        ["A+", "A-", "A"],
        ["1.1", "1.10", "11", "-11"],
        ["e3/e4", "e3e4"],
    ],
)
def test_distinct_levels_stay_so(values, cells):
    assert values(cells, categorical=True) == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Control", "control", "Control", "CONTROL.", "-"], ["Control"] * 4 + [None]),
        (["M", "m", "F", "f"], ["M", "M", "F", "F"]),
        (["non-smoker", "non smoker", "non-smoker"], ["non-smoker"] * 3),
        (["1", "1.0", "01", "1", "2"], ["1"] * 4 + ["2"]),
        (["+", "-", "−"], ["+", "-", "-"]),
    ],
)
def test_spellings_of_one_level_are_merged(values, cells, expected):
    assert values(cells, categorical=True) == expected


@pytest.mark.parametrize("cells", [["AA", "aa", "White"], ["A", "a"]])
def test_letter_case_that_may_or_may_not_matter_is_refused(values, cells):
    with pytest.raises(InputError, match="may or may not be one level"):
        values(cells)


SESSIONS = """participant_id,{},sex,score,iq
01,ses-1,F,10,100
01,ses-2,,12,
02,ses-1,M,20,110
02,ses-2,,,
"""


@pytest.mark.parametrize("heading", ["session", "ses", "Session ID", "visit"])
def test_each_run_has_its_sessions_value(table, heading):
    people = table(SESSIONS.format(heading), ["01:02", "01:01", "01:02", "02:01", "02:02", "03:01"])
    assert listed(people.column("score")) == [12, 10, 12, 20, None, None]
    assert listed(people.column("iq")) == [100, 100, 100, 110, 110, None]
    with pytest.raises(InputError, match="sessions of sub-01 have different values of score"):
        people.column("score").by_person()


def test_another_session_lends_a_sex_but_no_score(table):
    people = table(SESSIONS.format("session"), ["01:2", "02:2"])
    assert people.column("score").by_person().to_dict() == {"sub-01": 12}
    assert people.column("sex").by_person().to_dict() == {"sub-01": "F", "sub-02": "M"}
    assert people.column("sex").notes == [
        "For 2 people, sex was taken from the row of another session: sub-01 and sub-02."
    ]
    with pytest.raises(InputError, match="iq has values only for sessions that are not analysed"):
        people.column("iq")


def test_a_level_that_changes_in_anybody_is_not_lent(table):
    people = table("id,ses,dx\n01,1,MCI\n01,2,AD\n02,1,MCI\n02,2,\n", ["01:2", "02:2"])
    assert listed(people.column("dx")) == ["AD", None]


def test_sessions_that_the_runs_do_not_name_settle_nothing(table):
    with pytest.raises(InputError, match="listed twice.* the runs have no sessions"):
        table(SESSIONS.format("session"), ["01"]).column("score")
    with pytest.raises(InputError, match="session has ses-1 and ses-2; the runs have pre"):
        table(SESSIONS.format("session"), ["01:pre"]).column("score")


def test_the_column_of_sessions_is_the_one_that_names_the_runs(table):
    people = table("id,session,visit,age\n01,MR7,pre,20\n01,MR9,post,21\n", ["01:post"])
    assert listed(people.column("age")) == [21]


def test_one_row_a_person_holds_for_all_visits(table):
    assert listed(table("id,visit,age\n01,3,20\n02,1,30\n", ["01:1", "02:1"]).column("age")) == [20, 30]


def test_sites_go_by_session(tmp_path):
    (path := tmp_path / "people.csv").write_text("id,ses,site\n01,1,X\n01,2,Y\n02,1,X\n")
    options = TableOptions(participants_file=str(path), id_column=None, na_values=())
    runs = pd.DataFrame({"participant_id": ["sub-01", "sub-01", "sub-02"], "session": ["2", "1", "1"]})
    assert listed(read_sites(options, runs)) == ["Y", "X", "X"]
    with pytest.raises(InputError, match="no row for sub-02_ses-2"):
        read_sites(options, runs.assign(session="2"))


LIKE_ABIDE = """,Unnamed: 0,SUB_ID,X,subject,SITE_ID,FILE_ID,AGE
0,1,50002,1,50002,PITT,no_filename,16
1,2,50003,2,50003,PITT,Pitt_0050003,24
2,3,50004,3,50004,PITT,no_filename,19
3,4,50952,4,50952,NYU,NYU_0050952,8
"""


@pytest.mark.parametrize(
    ("text", "people"),
    [
        (LIKE_ABIDE, ["0050003", "0050952"]),
        (LIKE_ABIDE, ["Pitt0050003", "NYU0050952"]),
        (",subject,age\n1,2,8\n2,1,24\n", ["01", "02"]),
        ('"name" "age"\n"1" "sub-02" 8\n"2" "sub-01" 24\n', ["01", "02"]),
        ("id,participant_id,age\n1,2,8\n2,1,24\n", ["01", "02"]),
        ("family_id,SubjectID,age\n1,2,8\n2,1,24\n", ["01", "02"]),
        ("family,session,subject,age\n01,01,2,8\n01,02,1,24\n", ["01", "02"]),
        (",Details,,Scan\nsubject,age,sex,site\n1,24,F,X\n2,8,M,X\n", ["01", "02"]),
        ("ID,age\n1,24\n2,8\n", ["01", "02"]),
        (",age,sex\n100307,24,F\n100408,8,M\n", ["100307", "100408"]),
        ("ScanDir ID,age\n10001,24\n1018959,8\n", ["0010001", "1018959"]),
        ("key,age\nThe subject,Age in years\nNDAR_INVAB12,24\nNDAR_INVCD34,8\n", ["NDARINVAB12", "NDARINVCD34"]),
    ],
)
def test_the_column_of_ids_is_found(table, text, people):
    assert listed(table(text, people).column("age")) == [24, 8]


@pytest.mark.parametrize(
    ("text", "cause", "id_column"),
    [
        (
            "id,subject,age\n1,2,8\n2,1,24\n",
            "id and subject could each .* disagree on line 2",
            "subject",
        ),
        ("id,name,age\n1,sub-02,8\n2,sub-01,24\n", "Pass id_column id or id_column name", "name"),
        (",code,age\n1,2,8\n2,1,24\n", "no column is certain to list", "Code"),
        (",age,sex\n2,8,F\n1,24,M\n", r"starts with 1 \(2\)", "1"),
    ],
)
def test_ids_that_are_not_certain_must_be_named(table, text, cause, id_column):
    with pytest.raises(InputError, match=cause):
        table(text, ["01", "02"])
    assert listed(table(text, ["01", "02"], id_column=id_column).column("age")) == [24, 8]


@pytest.mark.parametrize("heading", ["", "X", "index", "Unnamed: 0", "id"])
@pytest.mark.parametrize("zeros", ["", "00"])
def test_row_numbers_do_not_stand_in_for_ids_that_match_nobody(table, heading, zeros):
    with pytest.raises(InputError, match=r"id_column.*\{participant\}"):
        table(f"{heading},subject,age\n{zeros}1,K17,8\n{zeros}2,K05,24\n", ["01", "02"])


@pytest.mark.parametrize(("id_column", "cause"), [("subjet", "Did you mean subject"), ("age", "age lists none of")])
def test_a_wrong_column_of_ids_is_refused(table, id_column, cause):
    with pytest.raises(InputError, match=cause):
        table("subject,age\n01,8\n02,24\n", id_column=id_column)


@given(
    scores=st.lists(st.none() | st.integers(-800, 800).map(lambda n: n / 100), min_size=6, max_size=6),
    notes=st.lists(st.sampled_from(["", 'a "b"', "c;d,e", "two\nlines", "-9999", "1,010"]), min_size=6, max_size=6),
    order=st.permutations(range(6)),
    separator=st.sampled_from("\t,;|"),
    mark=st.sampled_from(".,"),
    person=st.sampled_from(["sub-{:02d}", "{}", "{:03d}", "{}.0"]),
    session=st.sampled_from(["ses-{}", "{:02d}"]),
    above=st.sampled_from(["", "Our study\n\n", "\ufeff"]),
)
def test_any_way_of_saving_gives_each_run_its_value(
    tmp_path, scores, notes, order, separator, mark, person, session, above
):
    scores[:2] = 0.5, 1.5
    writer = csv.writer(stream := io.StringIO(), delimiter=separator)
    writer.writerow(["", "Subject", "Session", "Note", "Score"])
    for index, run in enumerate(order, 1):
        score = "n/a" if scores[run] is None else str(scores[run]).replace(".", mark)
        writer.writerow([index, person.format(run // 2 + 1), session.format(run % 2 + 1), notes[run], score])
    (path := tmp_path / "people.txt").write_bytes((above + stream.getvalue()).encode())
    runs = [f"0{run // 2 + 1}:{run % 2 + 1}" for run in range(6)]
    assert listed(participants(path, runs).column("score")) == scores


def occupancy_and_effect(out):
    occupancy = read(out / "group/participant_metrics.tsv")["occupancy_1"].to_numpy()
    return occupancy, read(out / "group/statistics.tsv").set_index("measure").loc["occupancy_1", "effect"]


def test_the_command_tests_the_chosen_sessions_scores_from_a_workbook(dfnc, tmp_path, out):
    study, rng = SignalStudy(tmp_path / "in", 8), np.random.default_rng(0)
    for path in sorted(study.root.glob("sub-*")):
        path.rename(path.with_name(path.name[:6] + "_ses-2" + path.name[6:]))
    scores = rng.integers(80, 130, (2, 8)).astype(float)
    scores[1, 0] = -9999
    rows = [(person + 1, session + 1, scores[session, person]) for person in range(8)[::-1] for session in (0, 1)]
    pd.DataFrame(rows, columns=["Code", "Visit", "IQ"]).to_excel(path := tmp_path / "people.xlsx")
    words = [study.root, out, "group", *study.flags, "--participants", path, "--contrast", "IQ", "--no-adjust"]
    assert "--id-column" in dfnc(*words, status=2)
    assert "row 17, column IQ: '-9999' for sub-01" in dfnc(*words, "--id-column", "code", status=2)
    assert not out.exists()
    dfnc(*words, "--id-column", "code", "--na-values", -9999, -999, "--session-label", 2)
    occupancy, effect = occupancy_and_effect(out)
    assert effect == pytest.approx(np.polyfit(scores[1, 1:], occupancy[1:], 1)[0], rel=1e-5)


def test_the_report_lists_what_was_merged_and_what_was_not_checked(dfnc, tmp_path, out):
    study = SignalStudy(tmp_path / "in", 8)
    people = pd.DataFrame({"dx": ["Control"] * 3 + ["control"] + ["Patient"] * 4, "site": ["X", "Y"] * 3 + ["X", -999]})
    people.set_axis(range(1, 9)).to_csv(study.root / "participants.tsv", sep="\t", index_label="participant_id")
    words = [study.root, out, "group", *study.flags, "--contrast", "dx"]
    assert "line 9, column site: '-999'" in dfnc(*words, status=2)
    printed = dfnc(*words, "--no-adjust")
    assert "Warning: Spellings of one level were merged in dx: 'control' as 'Control'." in printed
    assert "Warning: The states were not checked against sites. In the participants table: line 9" in printed
    assert "merged in dx" in (out / "report.html").read_text()
    occupancy, effect = occupancy_and_effect(out)
    assert effect == pytest.approx(occupancy[4:].mean() - occupancy[:4].mean(), rel=1e-5)
    assert "not checked" not in dfnc(*words, "--no-adjust", "--na-values", -999)
    assert read(out / "group/sites.tsv")["n_people"].tolist() == [4, 3]


def test_a_second_header_in_another_order_is_refused(table):
    with pytest.raises(InputError, match="line 3 repeats the header in another order"):
        table("participant_id,age,iq\n01,20,100\nparticipant_id,iq,age\n02,97,30\n")


def test_a_score_of_an_unknown_session_is_not_taken(table):
    text, runs = "participant_id,{},score\n01,1,\n01,2,5\n02,1,4\n02,2,6\n", ["01:1", "02:1"]
    assert table(text.format("timepoint"), runs).column("score").by_person().to_dict() == {"sub-02": 4}
    with pytest.raises(InputError, match="no column says which session"):
        table(text.format("when"), runs).column("score")
