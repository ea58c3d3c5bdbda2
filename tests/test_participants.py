import pandas as pd
import pytest

from dfnc_nipype import InputError
from dfnc_nipype.statistics.options import TableOptions
from dfnc_nipype.statistics.participants import read_participants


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
