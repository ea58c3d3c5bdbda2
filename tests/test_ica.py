import nibabel as nib
import numpy as np

from dfnc_nipype.core.agreement import row_correlations
from dfnc_nipype.regions.ica import constrained_ica
from tests.studies import only, read, state_accuracy


def test_time_courses_match_gifts(dfnc, data, out):
    template = data / "atlases/neuromark/NeuroMark_10mm.nii.gz"
    flags = [
        "--smoothing",
        0,
        "--denoise",
        "none",
        "--high-pass",
        0,
        "--low-pass",
        0,
        "--participant-label",
        "01",
        "02",
    ]
    dfnc(data / "rest-10mm", out, "group", "--regions", "ica", "--template", template, *flags)
    for person in ("sub-01", "sub-02"):
        expected = np.load(data / f"gift/expected/{person}_icn-timecourses.npy")
        assert (
            row_correlations(read(only(out, f"{person}/func/*_timeseries.tsv")).to_numpy().T, expected.T).min() >= 0.999
        )
    assert read(out / "group/nodes.tsv")["network"].unique().tolist() == ["SC", "AU", "SM", "VI", "CC", "DM", "CB"]


def test_rank_deficient_data_give_the_planted_sources():
    rng = np.random.default_rng(0)
    sources, courses = rng.laplace(size=(6, 3000)), rng.standard_normal((80, 6))
    found_courses, maps = constrained_ica(
        (courses @ sources).astype(np.float32), sources[:4] + rng.standard_normal((4, 3000))
    )
    assert row_correlations(maps, sources[:4]).min() > 0.99
    assert row_correlations(found_courses.T, courses.T[:4]).min() > 0.98


def test_ica_finds_planted_states_with_a_template_on_another_grid(dfnc, bold, tmp_path, out):
    maps = (bold.parcels[..., None] == np.arange(1, 11)).astype(np.float32)[::-1]
    flip = nib.affines.from_matvec(np.diag([-1, 1, 1]), [len(maps) - 1, 0, 0])
    nib.Nifti1Image(maps, bold.affine @ flip).to_filename(template := tmp_path / "maps.nii.gz")
    dfnc(bold.root, out, "group", "--regions", "ica", "--template", template)
    found = nib.load(only(out, "sub-01/func/*_components.nii.gz")).get_fdata()
    assert bold.parcels.ravel()[found.reshape(-1, 10).argmax(axis=0)].tolist() == list(range(1, 11))
    assert state_accuracy(out, bold.states) > 0.85
