import json
import tarfile

import pytest

from dfnc_nipype import InputError, Settings
from dfnc_nipype.cli import build_parser, make_settings
from dfnc_nipype.io.settings_files import read_settings
from tests.conftest import ROOT


@pytest.fixture
def settings(tmp_path):
    def read(text, name="mine.yml"):
        (path := tmp_path / name).write_text(text)
        return make_settings({"output_dir": "out"}, str(path))

    return read


@pytest.mark.parametrize("label", ["010", "011", "1.10", "no", "1e3", "12:30", "2020-01-02", "0x10", "1_0"])
def test_a_label_is_taken_as_it_is_written(settings, label):
    assert settings(f"participant_label: [{label}, 08]").participant_label == (label, "08")
    assert settings(f"session-label: {label}").session_label == (label,)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("random_seed: 010\nwindow: 5e1", {"random_seed": 10, "window": 50}),
        ("refine: no\nsave-windows: True", {"refine": False, "save_windows": True}),
        ("null: 19", {"null": 19}),
        ("n_states: null\ncovariates:\nlow_pass: 0", {"low_pass": 0}),
        ("na_values: [-9999, NA, 'null']", {"na_values": ["-9999", "NA", "null"]}),
        ("<<: {window: 30, tr: 1}\ntr: 2", {"window": 30, "tr": 2}),
        ('{\n\t"run_id": [1.10],\n\t"refine": false\n}', {"run_id": ["1.10"], "refine": False}),
    ],
)
def test_settings_files(settings, text, expected):
    assert settings(text) == Settings(output_dir="out", **expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("low_pass: null", "low_pass is null or empty, which is ambiguous"),
        ('{"low_pass": null}', "ambiguous"),
        ("high_pass: ~", "ambiguous"),
        ("denoise:", "ambiguous"),
        ("adjust: null", "ambiguous"),
        ("window: 1:30", "expected a number"),
        ("window: 30\nwindow: 40", "window is given twice"),
        ('{"window": 30, "window": 40}', "window is given twice"),
        ("low-pass: 0.1\nlow_pass: 0.2", "low_pass is given twice"),
        ("participant_label: [01, null]", "takes a list of values"),
        ("space: [T1w, fsLR]", "takes one value"),
    ],
)
def test_unclear_settings_are_refused(settings, text, cause):
    with pytest.raises(InputError, match=cause):
        settings(text)


def test_faulty_json_is_told_as_json(settings):
    with pytest.raises(InputError, match="Expecting ',' delimiter: line 3"):
        settings('{\n\t"tr": 2\n\t"window": 30\n}', "mine.json")


def test_saved_settings_of_any_release_are_read(settings):
    with tarfile.open(ROOT / "tests/data/format-1-output.tar.gz") as archive:
        (name,) = [name for name in archive.getnames() if name.endswith("logs/settings.json")]
        old = json.load(archive.extractfile(name))
    for saved in (old, Settings(output_dir="out", low_pass=1e-5 + 0.1, na_values=[-9999]).analysis()):
        assert saved["high_pass"] is None
        assert settings(json.dumps(saved), "settings.json") == Settings(output_dir="out", **saved)


def test_a_plugins_arguments_keep_their_types(tmp_path):
    expected = {"plugin_args": {"n_procs": 2, "memory_gb": 1.5, "raise_insufficient": False}}
    for text in (
        json.dumps(expected, indent="\t"),
        "plugin_args: {n_procs: 2, memory_gb: 1.5, raise_insufficient: no}",
    ):
        (tmp_path / "plugin").write_text(text)
        assert read_settings(tmp_path / "plugin") == expected


def test_negative_codes_are_no_flags():
    given = build_parser().parse_args(["in", "out", "group", "--na-values", "-9999", "-999.0", "-", "--tr", "2"])
    assert (given.na_values, given.tr) == (["-9999", "-999.0", "-"], "2")
