import pytest

from dfnc_nipype import InputError
from dfnc_nipype.io.label_tables import read_labels
from dfnc_nipype.io.node_tables import read_nodes
from dfnc_nipype.statistics.participants import person_column, read_participants

PEOPLE = ["sub-01", "sub-02", "sub-010"]


@pytest.mark.parametrize(
    "text",
    [
        "participant_id\tgroup\tage\nsub-01\tA\t20.5\nsub-02\tB\tn/a\nsub-010\tA\t31\n",
        "\ufeffParticipant ID;Group;AGE\r\n010;a;31\r\n;;\r\n01;A;20,5\r\n02;B;\r\n",
        'Our study,,\n\nSubj,group ,age\n"sub-01",A,20.5\nSUB-02, B,NA\nsub-010,A,31.0\nsub-99,C,1\n',
    ],
)
def test_participants_as_people_save_them(tmp_path, text):
    (path := tmp_path / "people.csv").write_bytes(text.encode())
    table = read_participants(str(path), PEOPLE)
    assert person_column(table, "Age", "", False).to_dict() == {"sub-01": 20.5, "sub-010": 31}
    assert person_column(table, "group", "", False).to_dict() == {"sub-01": "A", "sub-02": "B", "sub-010": "A"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,20\n001,30\n10,40", "both 001 and 1 could be sub-01"),
        ("01,20\n02,thirty\n010,40", "'thirty' for sub-02"),
        ("01,20\n01,21\n02,3", "sub-01 is listed twice"),
    ],
)
def test_ambiguous_participants_are_refused(tmp_path, rows, cause):
    (path := tmp_path / "people.csv").write_text("participant_id,age\n" + rows)
    with pytest.raises(InputError, match=cause):
        person_column(read_participants(str(path), PEOPLE), "age", "", False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "index\tname\n9\tLeft insula\n2\tCuneus\n"),
        ("a.csv", "My atlas\nName;ID\nLeft insula;9\n\nCuneus;2\n"),
        ("a.csv", "9,Left insula\n2,Cuneus\n"),
        ("a.txt", "# colours\n9   Left insula  1 2 3 0\n2 Cuneus 4 5 6 0\n"),
        (
            "a.xml",
            (
                "<atlas><label><index>9</index><name>Left"
                " insula</name></label><label><index>2</index><name>Cuneus</name></label></atlas>"
            ),
        ),
        (
            "a.xml",
            (
                '<atlas><header><type>Probabilistic</type></header><label index="8">Left insula</label><label'
                ' index="1">Cuneus</label></atlas>'
            ),
        ),
    ],
)
def test_label_tables(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_labels(tmp_path / name) == {9: {"name": "Left insula"}, 2: {"name": "Cuneus"}}


def test_names_without_ids_are_not_matched_by_position(tmp_path):
    (tmp_path / "a.txt").write_text("Insula\nCuneus\nPutamen\n")
    with pytest.raises(InputError, match="by id"):
        read_labels(tmp_path / "a.txt")


def test_gifts_domains_serve_as_nodes(tmp_path):
    (path := tmp_path / "domains.txt").write_text('Domains,,\n\n"SC","3","1"\nVI, 2, 4, 5,\n')
    found = [(row["index"], row["name"], row["network"]) for row in read_nodes(path)]
    assert found[:3] == [(3, "SC_03", "SC"), (1, "SC_01", "SC"), (2, "VI_02", "VI")]
    path.write_text("SC,1,2\nVI,2")
    with pytest.raises(InputError, match="2 is listed twice"):
        read_nodes(path)


@pytest.mark.parametrize("reader", [read_labels, read_nodes])
def test_a_huge_file_is_not_read_as_a_table(tmp_path, reader):
    with open(tmp_path / "a.txt", "wb") as stream:
        stream.truncate(2**32)
    with pytest.raises(InputError, match="a.txt: over the limit"):
        reader(tmp_path / "a.txt")
