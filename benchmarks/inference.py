"""Error rates of the group tests. But for ``designs``, each cohort goes from its files through the whole graph."""

import logging
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import dfnc_nipype.report.page
from benchmarks.inputs import SCRATCH, hcp_files
from benchmarks.measure import publish
from benchmarks.validity import N_COHORTS, rate, repeat
from dfnc_nipype import Settings
from dfnc_nipype.connectivity.offsets import SiteOffset
from dfnc_nipype.workflows import init_dfnc_wf
from tests import cohorts
from tests.designs import CASES, any_false_edge, cohort_table, compare, draw_and_test, plan
from tests.studies import read


def analyse(people, *variants):
    """For each variant of the options, the tests of the measures and of the edges."""
    for name in ("workflow", "interface"):
        logging.getLogger(f"nipype.{name}").setLevel(logging.CRITICAL)
    dfnc_nipype.report.page.render_report = lambda _, place: Path(place("report.html")).touch()
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        root, output = Path(folder, "in"), Path(folder, "out")
        options = cohorts.write_cohort(root, people) | {"permutations": 499, "max_states": 2}  # no test reads the elbow
        for variant in variants:
            workflow = init_dfnc_wf(settings=Settings(input_dir=root, output_dir=output, **options | variant))
            workflow.base_dir = folder
            workflow.config["execution"] |= {"crashdump_dir": folder, "create_report": False}
            workflow.run("Linear")
            yield read(output / "group/statistics.tsv"), read(output / "group/edge_statistics.tsv")


def measures_differ(case, seed):
    rng = np.random.default_rng(seed)
    if case.startswith("hcp "):
        people, options = cohorts.real(case[4:], hcp_files(), rng), {"n_states": 4}
    else:
        people = cohorts.simulated(case, rng)
        options = {"n_states": 3, "covariates": ["age"] if case == "covariate" else []}
    (tests, edges), (unadjusted, _) = analyse(people, options, options | {"adjust": False})
    found = [(table["p_corrected"] <= 0.05).any() for table in (tests, unadjusted)]
    return *found, (edges["q"] < 0.05).any(), tests["p"].isna().all()


def edges_differ(case, size, coupling, planted, seed):
    people = cohorts.unequal_time(case, np.random.default_rng(seed), size, coupling, planted)
    ((_, edges),) = analyse(people, {"n_states": 3, "permutations": 99})
    found, planted_regions = edges[edges["q"] < 0.05], [f"region_{number}" for number in range(1, 5)]
    among_planted = found[found["region_b"].isin(planted_regions)]
    return len(found), len(among_planted.drop_duplicates(["region_a", "region_b"]))


def measures():
    cases = {
        "none": "Nothing",
        "covariate": "A given covariate that acts on the states",
        "censoring": "Censoring for motion: 12% of volumes against 2.5%",
        "gaps": "The same gaps, with motion unknown",
        "scatter": "The same share, in single volumes",
        "site": "Site",
        "length": "Scan length: 4, 8 or 12 minutes",
        "tr": "TR: 0.8, 1.6 or 2.4 s",
        "hcp site": "HCP: site",
        "hcp length": "HCP: scan length of 5, 10 or 14 minutes",
        "hcp tr": "HCP: TR of 0.72, 1.44 or 2.16 s",
        "effect": "**Planted**: visits to one state 2.5 times as long",
        "site effect": "**Planted** likewise, and site",
    }
    rows = []
    for case, name in cases.items():
        n_cohorts = N_COHORTS // 3 if "effect" in case else 10 * N_COHORTS // 3 if case == "none" else N_COHORTS
        adjusted, unadjusted, edges, untested = repeat(measures_differ, n_cohorts, case).T
        rows.append((name, rate(adjusted), rate(edges), f"{untested.mean():.1%}", f"{unadjusted.mean():.1%}"))
        print(*rows[-1], sep=" | ", flush=True)
    header = ("What goes with the groups", "Any measure", "Any edge", "Not testable", "Any measure, `--no-adjust`")
    publish("contrast-level", header, rows)


def edges():
    names = {"shares": "Visits of 40 to 90 s", "dwell": "Visits three times as long"}
    rows = []
    for case, size, coupling in [("shares", 100, 0.6), ("dwell", 100, 0.6), ("dwell", 100, 0.3), ("dwell", 1000, 0.6)]:
        n_cohorts = N_COHORTS if size == 100 else N_COHORTS // 10
        false = repeat(edges_differ, n_cohorts, case, size, coupling, 0)[:, 0]
        true = repeat(edges_differ, n_cohorts // 10, case, size, coupling, 0.3)[:, 1]
        rows.append((names[case], f"{2 * size:,}", coupling, n_cohorts, rate(false > 0), f"{true.mean() / 6:.0%}"))
        print(*rows[-1], sep=" | ", flush=True)
    publish("edge-level", ("Case", "People", "r", "Cohorts", "Any false edge", "Planted edges found"), rows)


def harmonised_differ(n_states, own, effect, seed):
    """As the product does it; and with the states fitted to windows that keep the contrast's effect."""
    people = cohorts.two_sites(np.random.default_rng(seed), n_states, effect, own=own, size=40, n_regions=40)[0]
    options, read_offset = {"n_states": 2, "harmonise": "site"}, SiteOffset.read
    ((tests, edges),) = analyse(people, options)
    with mock.patch.object(SiteOffset, "read", lambda offset, fitting=False: read_offset(offset)):
        ((unblind, _),) = analyse(people, options)
    return (tests["p_corrected"] <= 0.05).any(), (edges["q"] < 0.05).any(), (unblind["p_corrected"] <= 0.05).any()


def harmonisation():
    cases = {
        "One state, and people unlike": (N_COHORTS // 5, 1, 0.5, 0),
        "Two states, and people alike": (N_COHORTS // 10, 2, 0.2, 0),
        "**Planted**: B prefers one of two states": (N_COHORTS // 30, 2, 0.2, 0.4),
    }
    rows = []
    for name, (n_cohorts, *case) in cases.items():
        rows.append((name, n_cohorts, *map(rate, repeat(harmonised_differ, n_cohorts, *case).T)))
        print(*rows[-1], sep=" | ", flush=True)
    header = ("Case", "Cohorts", "Any measure", "Any edge", "Any measure, if the fit kept the effect")
    publish("harmonised-level", header, rows)


def design_finds(case, hard, effect, seed):
    """The share of tests under 5% uncorrected; and whether any is after correction, or any of the first measure's."""
    table = draw_and_test(case, seed, hard, effect).dropna(subset="p")
    found = table["p_corrected"] <= 0.05
    return (table["p"] <= 0.05).mean(), found.any(), found[table["measure"] == 0].any()


def designs():
    rows = []
    for name, case in CASES.items():
        cells = []
        for hard in (False, True):
            uncorrected, corrected, _ = repeat(design_finds, N_COHORTS, name, hard, 0).T
            cells += [f"{uncorrected.mean():.1%}", rate(corrected)]
        edges = repeat(any_false_edge, N_COHORTS, name)
        planted = repeat(design_finds, N_COHORTS // 3, name, False, 1.5)[:, 2]
        rows.append((case.name, case.n_people, *cells, f"{edges.mean():.1%}", f"{planted.mean():.0%}"))
        print(*rows[-1], sep=" | ", flush=True)
    header = ("Design", "People", "Normal: p", "Corrected", "Hard: p", "Corrected", "Any edge", "Planted found")
    publish("design-level", header, rows)


def design_time():
    rows = []
    for name in ("two", "levels", "pairs", "twins", "longer trial"):
        case, cells = CASES[name], []
        for n_people, n_resamples in ((833, 10_000), (10_000, 500), (40_000, 500)):
            rng = np.random.default_rng(0)
            table = cohort_table(rng, n_people, case.n_sessions, case.twins)
            values = rng.standard_normal((len(table), 11))
            values[:, 6:][rng.random((len(table), 5)) < 0.2] = np.nan
            start = time.process_time()
            compare(*plan(table, **case.options, permutations=n_resamples), values)
            cells.append(f"{time.process_time() - start:.1f}")
        rows.append((case.name.removesuffix(", 12 and 24"), *cells))
        print(*rows[-1], sep=" | ", flush=True)
    publish("design-time", ("Design", "833 people, 10,000 resamples", "10,000, 500", "40,000, 500"), rows)
