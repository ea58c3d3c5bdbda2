import pytest

from dfnc_nipype import InputError
from dfnc_nipype.io.label_tables import read_labels
from dfnc_nipype.io.node_tables import read_nodes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "index\tname\n9\tLeft insula\n2\tCuneus\n"),
        ("a.csv", "My atlas\nName;ID\nLeft insula;9\n\nCuneus;2\n"),
        ("a.txt", "INS\tLeft insula\t9\nQ\tCuneus\t2\n"),
        ("a.txt", '  9  255  0  0  1  1  1  "Left insula"\n  2  0  255  0  1  1  1  "Cuneus"\n'),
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
