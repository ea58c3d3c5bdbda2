"""Whole analyses against ``tests.audit``. Each fails if OUTPUT holds a file or a column that was not checked."""

import json
from importlib.metadata import version

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from dfnc_nipype.core import simulation
from tests.audit import cohort, networks, paper, report, signals, states, statistics
from tests.audit.ledger import Ledger
from tests.studies import BoldStudy, read

MEASURES = ["occupancy_1", "occupancy_2", "transitions_per_minute", "dwell_time_1", "dwell_time_2"]
NO_NULL = "Clustering finds states in stationary noise too. This analysis did not test against that; --null does."
FILTER = (
    "Signals were given a linear detrend, a high-pass at 0.0227 Hz and a low-pass at 0.15 Hz (zero-phase Butterworth of"
    " order 5, with censored volumes interpolated linearly)."
)
WINDOWS = (
    "Connectivity was the Fisher z of the weighted Pearson correlation in a sliding window (a box of {}; convolved with"
    " a Gaussian of σ = 6 s; a step of one volume; Allen et al. 2014). Windows that kept under 80% of their weight, or"
    " in which a region was constant, were dropped. 2 states were found by two-step clustering (Sendi et al. 2022):"
    " k-means for k = 2 to 6 in batches of 1 person, and then on the pooled centroids (squared Euclidean distance)."
    " These states competed with 20 further starts of k-means on"
)
ASSIGNMENT = (
    "Their number was chosen from 2 to 10 at the elbow of the inertia curve{}. Each window was assigned to its nearest"
    " state. Transitions were counted between adjacent kept windows only, and dwell time was the mean length of a"
    " visit, those at the ends of a run included, with time and exits scaled up for dropped windows."
)
TESTS = (
    "The effect of {} on occupancy, dwell time and transition rate was tested by least squares, with a row for each {},"
    " adjusted for {}. Wald statistics had {}, and Satterthwaite-type degrees of freedom. The residuals of each person"
    " were resampled up to 10,000 times by sign flips (a wild bootstrap){}, with max-T correction over all measures."
    " Each person's connectivity in a"
    " state was the mean of their windows with no other state within half a window. Its edges were tested in the same"
    " model by the F distribution, both as they were and without their move towards the other states. The larger p was"
    " taken, and the false discovery rate controlled over all states."
)


def as_flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", *np.ravel(value))]


def check_group(ledger, runs, nodes, sites, slack=0.0):
    sequences = states.check_states(ledger, runs, nodes["name"].tolist(), 2, slack)
    states.check_measures(ledger, sequences)
    ledger.table("group/nodes", nodes.assign(network=cohort.networks(sequences)))
    cohort.check_dynamics(ledger, sequences)
    states.check_state_checks(ledger, sequences, sites)
    return sequences


def opening(ledger, n_runs, n_people):
    first, second = ledger.read("group/state_checks.tsv")["occupancy"]
    return (
        f"2 states (chosen at the elbow) among 10 regions, in {n_runs} runs of {n_people} people. They take {first:.0%}"
        f" and {second:.0%} of the time."
    )


def edges_found(ledger):
    n_found = (ledger.read("group/edge_statistics.tsv")["q"] < 0.05).sum()
    return f"Edges that differ within states 1 and 2, at a false discovery rate of 5%: {n_found}."


def censoring(runs, also=""):
    censored = ~np.concatenate([run.kept for run in runs])
    return (
        f"Volumes were censored if they had a framewise displacement over 0.5 mm, {also}were blank, frozen or missing"
        f" or stood out from their neighbours by over 5 robust standard deviations: {censored.sum()} in all"
        f" ({censored.mean():.1%})."
    )


@pytest.mark.parametrize("regions", ["hdbscan", "ica"])
def test_a_study_of_images(dfnc, tmp_path, out, monkeypatch, regions):
    study, people = BoldStudy(tmp_path / "in", 11, noise=0.7), range(1, 11)
    for person in people:
        study.set_motion(person, range(60, 60 + person))
    study.set_motion(11, range(160))
    marked = read(study.confounds(2)).assign(non_steady_state_outlier00=np.eye(160)[9])
    marked.to_csv(study.confounds(2), sep="\t", index=False, na_rep="n/a")
    table = pd.DataFrame(
        {"dx": list("ABABBABABAA"), "score": [3, 9, 4, 7, 1, 8, 2, 2, 6, 5, 1], "site": list("xxxxxyyyyyy")},
        pd.Index([f"sub-{person:02d}" for person in range(1, 12)], name="participant_id"),
    )
    table.to_csv(study.root / "participants.tsv", sep="\t")
    options = {"atlas": str(study.atlas), "contrast": "dx", "null": 2}
    if regions == "ica":
        maps = (study.parcels[..., None] == np.arange(1, 11)).astype(np.float32)
        nib.Nifti1Image(maps, study.affine).to_filename(tmp_path / "maps.nii.gz")
        options = {"regions": "ica", "template": str(tmp_path / "maps.nii.gz"), "smoothing": 0, "contrast": "score"}
    saved = report.watch_figures(monkeypatch)
    dfnc(study.root, out, "group", *as_flags(options))

    ledger, table = Ledger(out), table[:10]
    runs = [signals.image_run(study, person, 10 * (person == 2)) for person in people]
    nodes = (signals.check_components if regions == "ica" else signals.check_regions)(ledger, study, runs, people)
    sequences = check_group(ledger, runs, nodes, table["site"])
    covered = {"coverage": 1, "min_coverage": 1, "n_runs_missing": 0, "kept": True}
    ledger.table("group/coverage", nodes[["name"]].assign(**covered))
    source = str(study.path(11).relative_to(study.root))
    reason = (
        f"{source}: has too little time left after censoring: 0 of 160 volumes, or 0 s, against a --min-time of 120 s."
        " Lower it, or raise --fd-thresh or --spike-thresh."
    )
    left_out = {"participant_id": "sub-11", "task": "rest", "source": source, "region": None, "reason": reason}
    ledger.table("group/excluded", [left_out])

    by_level, found = [[[one] for one in sequences]], pd.DataFrame([states.measures([one]) for one in sequences])
    tested, per = (table["dx"] == "B", "") if regions == "hdbscan" else (table["score"], " per unit of score")
    dropped = found["n_dropped"] / 139
    design = np.column_stack(
        [tested, np.ones(10), table["site"] == "y", found["mean_fd"], dropped, found["n_censored"]]
    )
    label, size = ("score: slope", "partial correlation") if per else ("dx: B - A", "Cohen's d")
    covariates = ["site", "mean_fd", "dropped_share", "censored_share"]
    statistics.check_contrast(
        ledger, by_level, design, MEASURES, label, covariates, size, table[options["contrast"]], per
    )
    networks.check_connectivity(ledger, by_level, design, label, size, per)
    ledger.table("group/statistics_excluded", {"participant_id": [], "reason": []})

    smallest = ledger.read("group/statistics.tsv")["p_corrected"].min()
    no_effect = f"no measure shows an effect after correction (smallest corrected p = {smallest:.2g})"
    findings = [opening(ledger, 10, 10), f"Test of {label}, in 10 people: {no_effect}. {edges_found(ledger)}", NO_NULL]
    source = (
        "Time courses of 10 components were estimated in each run, by ICA constrained by the template maps.nii.gz (Du"
        " et al. 2020)."
    )
    surrogates = []
    if regions == "hdbscan":
        statistics.check_null(ledger, runs, 4, 2)
        null = ledger.read("group/null.tsv").iloc[0]
        findings[2] = (
            f"4 states explain {null.observed:.2%} of the windows' variance within runs, not reliably more than in"
            f" stationary surrogates ({null.surrogate_min:.2%} to {null.surrogate_max:.2%}; p = 0.333). With under 19"
            " surrogates, p cannot reach 0.05."
        )
        source = (
            "The labels were those of the atlas in-atlas.nii.gz. Within each, regions were sought by HDBSCAN (Campello"
            " et al. 2013; leaf clusters, joined where their signals were not distinct; a smallest cluster of 400 mm³;"
            " connected regions) on the first 8 principal components of its standardised, cleaned voxel signals in 10"
            " runs. A label with no such structure stayed whole, and voxels that fitted no region were left out."
            " For this alone, 10 runs had a linear detrend, a high-pass at 0.0227 Hz and a low-pass at 0.15 Hz, with 24"
            " motion terms and the mean white matter and CSF signals regressed out."
            " Signals of 10 regions were the means of their voxels that each run covers, without smoothing."
        )
        surrogates = [
            "With each run's mean window removed, the variance explained by 4 k-means clusters was compared with that"
            " in 2 cohorts of phase-randomised surrogates, which kept each run's spectra, static correlations and"
            " censored volumes, and were windowed and clustered alike."
        ]
    findings[2:2] = networks.findings(ledger, label, ("B", "A"))
    is_clear = ledger.read("group/elbow.tsv")["sharpness"][1] > 4.048
    warnings = [
        (
            "There is no clear elbow. 2 states is the best candidate, but the data do not single out that number; check"
            " that your conclusions hold with another --n-states."
        ),
        "1 run of 11 left out; group/excluded.tsv gives the reasons.",
    ]
    errors = "heteroscedasticity-robust (HC2) errors"
    scheme = " and Freedman-Lane permutations, the largest p being taken"
    methods = [
        f"The analysis used dfnc-nipype {version('dfnc-nipype')}.",
        source,
        cohort.methods(ledger),
        censoring(runs, "were marked as not yet in steady state, "),
        FILTER,
        "Confounds (24 motion terms and the mean white matter and CSF signals) were treated alike, and regressed out",
        (
            "over the kept volumes. Runs needed 120 s of kept volumes. The analysis holds 10 runs of 10 people, and"
            " left out"
        ),
        "1 run.",
        WINDOWS.format("22 volumes, or 44 s, at a TR of 2 s"),
        "all windows, and the best was kept.",
        ASSIGNMENT.format("" if is_clear else ", which was not clear"),
        TESTS.format(options["contrast"], "person", "site, head motion and censoring", errors, scheme),
        networks.METHODS,
        *surrogates,
    ]
    report.check_page(
        ledger, findings + cohort.findings(ledger), warnings[1:] if is_clear else warnings, " ".join(methods)
    )
    levels = pd.qcut(table["score"], 3) if per else table["dx"]
    figures = report.saved_figures(ledger, saved)
    rows = table.reset_index().assign(runs=by_level[0], group="All" if per else table["dx"].to_numpy())
    paper.check_paper(ledger, figures, {label: (rows, ["score"] if per else [])})
    if per:
        paper.check_scatter(figures.pop("scatter"), ledger, label, rows, "score")
        paper.check_mean_maps(ledger, figures.pop("components"), runs)
    report.check_figures(ledger, figures, sequences, nodes, [own for _, own in found.groupby(levels.to_numpy())])
    fit = {
        "is_sampled": False,
        "n_sampled": found["n_windows"].sum(),
        "is_thinned": False,
        "step": 2,
        "batch_stride": 1,
    }
    report.check_model(ledger, nodes, 2, fit, options)
    report.check_logs(ledger, options)
    assert not ledger.unchecked


def test_a_large_cohort_of_ready_signals_with_sessions_and_two_trs(dfnc, tmp_path, out, monkeypatch):
    monkeypatch.setattr("dfnc_nipype.states.step_one._MAX_ROWS", 3000)
    (root := tmp_path / "in").mkdir()
    rng, runs = np.random.default_rng(0), []
    loadings = simulation.state_loadings(2, 10, rng)
    for person, session, number in np.ndindex(11, 2, 2):
        name, tr = f"sub-{person:02d}_ses-{session + 1}_run-{number + 1}", (0.8, 2.5)[person % 2]
        n_volumes = (500, 160)[person % 2]
        sequence = simulation.state_sequence(n_volumes, 90 / tr, np.array([1 + session, 1]), rng)
        values, motion = simulation.switching_signals(loadings, sequence, rng, 0.7), rng.uniform(0, 0.3, n_volumes)
        motion[70 : 70 + rng.integers(0, round(30 / tr))] = 0.9
        np.save(root / f"{name}.npy", np.column_stack([values, np.ones(n_volumes)]))
        np.savetxt(root / f"{name}_fd.txt", motion)
        (root / f"{name}.json").write_text(json.dumps({"RepetitionTime": tr}))
        columns = {"participant_id": f"sub-{person:02d}", "session": str(session + 1), "run": str(number + 1)}
        prefix = f"sub-{person:02d}/ses-{session + 1}/func/{name}"
        runs.append(signals.Run(columns, prefix, tr, motion, motion <= 0.5, np.empty((n_volumes, 0)), values))
    table = pd.DataFrame({"age": [*rng.integers(20, 60, 10), np.nan], "site": list("xyzxyzxyzxy")})
    table.index = pd.Index([f"sub-{person:02d}" for person in range(11)], name="participant_id")
    table.to_csv(root / "participants.tsv", sep="\t")
    options = {"timeseries": "*.npy", "motion": "*_fd.txt", "contrast": "session", "covariates": ["age"]}
    saved = report.watch_figures(monkeypatch)
    dfnc(root, out, "group", *as_flags(options), "--save-windows")

    ledger, names = Ledger(out), [f"region_{number}" for number in range(1, 12)]
    signals.check_ready_signals(ledger, runs, names)
    signals.check_windows(ledger, runs)
    nodes = pd.DataFrame({"index": range(1, 11), "name": names[:10]})
    sequences = check_group(ledger, runs, nodes, table["site"], slack=0.01)
    states.check_reliability(ledger, sequences, MEASURES)
    kept = np.arange(11) < 10
    covered = {"coverage": kept, "min_coverage": kept, "n_runs_missing": 44 * ~kept, "kept": kept}
    ledger.table("group/coverage", {"name": names} | covered)
    lost = {"region": "region_11", "reason": "constant or missing in 44 of 44 runs"}
    ledger.table("group/excluded", [{"participant_id": None, "source": None} | lost])

    by_level = [[sequences[4 * person + 2 * session :][:2] for person in range(10)] for session in (0, 1)]
    found = [pd.DataFrame(map(states.measures, people)) for people in by_level]
    dropped = [one["n_dropped"] / (one["n_dropped"] + one["n_windows"]) for one in found]
    changes = [found[1]["mean_fd"] - found[0]["mean_fd"], dropped[1] - dropped[0]]
    design = np.column_stack([np.ones(10), table["age"][:10] - table["age"].mean(), *changes])
    covariates = ["age", "mean_fd", "dropped_share"]
    statistics.check_contrast(
        ledger, by_level, design, MEASURES, "session: 2 - 1", covariates, "Cohen's dz", ["1", "2"]
    )
    networks.check_connectivity(ledger, by_level, design, "session: 2 - 1", "Cohen's dz")
    ledger.table("group/statistics_excluded", [{"participant_id": "sub-10", "reason": "no value for age"}])

    smallest = ledger.read("group/statistics.tsv")["p_corrected"].min()
    effects = f"no measure shows an effect after correction (smallest corrected p = {smallest:.2g})"
    findings = [
        opening(ledger, 44, 11),
        f"Test of session: 2 - 1, in 10 people: {effects}. {edges_found(ledger)}",
        *networks.findings(ledger, "session: 2 - 1", ("session 2", "session 1")),
        NO_NULL,
    ]
    warnings = [
        "Time in states 1 and 2 differs by site.",  # by chance, and by 3 percentage points
        "1 region or label left out; group/excluded.tsv gives the reasons.",
        "The tests leave out 1 person with missing values: sub-10.",
    ]
    methods = [
        f"The analysis used dfnc-nipype {version('dfnc-nipype')}. It started from the time series of 10 regions.",
        cohort.methods(ledger),
        censoring(runs),
        FILTER,
        "Runs needed 120 s of kept volumes. The analysis holds 44 runs of 11 people, and left out 0 runs.",
        WINDOWS.format("55 volumes, or 44 s, at a TR of 0.8 s, and of 18 volumes, or 45 s, at a TR of 2.5 s"),
        (
            f"a sample of about 3,000 of the {sum(one.kept.sum() for one in sequences):,} windows, evenly spaced in"
            " time, and"
        ),
        (
            "the best was kept and updated by one pass over the cohort. Step 1 and that pass used windows up to 2.5 s"
            " apart."
        ),
        ASSIGNMENT.format(""),
        TESTS.format(
            "session",
            "person and session and a mean for each person",
            "age, head motion and censoring",
            "cluster-robust (CR2) errors by person",
            "",
        ),
        networks.METHODS,
    ]
    report.check_page(ledger, findings + cohort.findings(ledger), warnings, " ".join(methods))
    figures, people = report.saved_figures(ledger, saved), table[:10].reset_index()
    rows = pd.concat([people.assign(runs=own, group=f"session {n}") for n, own in enumerate(by_level, 1)])
    paper.check_paper(ledger, figures, {"session: 2 - 1": (rows, ["age"])})
    paper.check_changes(figures.pop("changes"), ledger, "session: 2 - 1", rows.assign(along=rows["group"], group="All"))
    report.check_figures(ledger, figures, sequences, nodes, found)
    fit = {"is_sampled": True, "n_sampled": 3000, "is_thinned": True, "step": 2.5, "batch_stride": 1}
    report.check_model(ledger, nodes, 2, fit, options)
    report.check_logs(ledger, options)
    assert not ledger.unchecked
