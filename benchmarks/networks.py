"""The speed of the network-based statistic and of all tests, and the error rates of the further families."""

import os
from dataclasses import replace
from functools import cache, partial
from unittest import mock

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.inputs import SCRATCH, hcp_cohort
from benchmarks.measure import command, fastest, publish, timed
from benchmarks.states import HCP
from benchmarks.validity import N_COHORTS, rate, repeat
from dfnc_nipype import load_results
from dfnc_nipype.core.edges import edges_to_matrix
from dfnc_nipype.statistics import contrasts
from dfnc_nipype.statistics.options import ContrastOptions
from tests.families import DESIGNS, Cohort, edge_tests, patterns, questions, skewed_component

N_PEOPLE = int(os.environ.get("DFNC_PEOPLE", 833))
_FAMILIES = ("Networks", "Components", "Static networks", "Static components", "Transitions", "Given static")
_FILES = ("network", "component", "static_network", "static_component", "transition")


@cache
def _analysis(n_people):
    command(hcp_cohort(n_people), "group", *HCP, "--n-states", 5, output=(output := SCRATCH / f"states-{n_people}"))
    return load_results(output)


def _options(results, table, **given):
    table.assign(participant_id=results.metrics["participant_id"]).to_csv(
        path := SCRATCH / f"labels-{os.getpid()}.tsv", sep="\t", index=False
    )
    return replace(results.settings.options(ContrastOptions), participants_file=str(path), contrast=("dx",), **given)


def _tables(results, options, n_threads=1):
    """All tests, by the names of their files."""
    with mock.patch.object(contrasts, "write_table") as write:
        contrasts.write_statistics(None, results, options, n_threads)
    return {os.path.basename(call.args[1]): call.args[2] for call in write.call_args_list}


def components():
    results = _analysis(N_PEOPLE)
    _against_peers(*results.static_connectivity()[:100].astype(float).reshape(2, 50, -1))
    rng, rows, n_people = np.random.default_rng(0), [], len(results.metrics)
    labels = pd.DataFrame({"dx": rng.choice(["A", "B"], n_people), "sex": rng.choice(["F", "M"], n_people)})
    labels = labels.assign(age=rng.normal(40, 10, n_people), site=rng.choice(list("wxyz"), n_people))
    (folder := SCRATCH / "tests").mkdir(exist_ok=True)

    def place(name):
        return str(folder / os.path.basename(name))

    for name, table in (("Two groups", labels[["dx"]]), ("With age, sex and four sites", labels)):
        options = _options(results, table, covariates=tuple(table.columns.drop("dx")))
        with threadpool_limits(1):
            seconds = [timed(contrasts.write_statistics, place, results, options, n)[0] for n in (2, 1)]
        rows.append((name, n_people, *(f"{one:.1f}" for one in seconds)))
    publish("tests-time", ("Design", "People", "Seconds on two cores", "On one"), rows)


def _against_peers(values, later, n_draws=5000):
    """Ours includes the tests of the edges. The slower peers make fewer permutations, and their time is scaled."""
    from bct import nbs_bct
    from dfckit.inference.nbs import paired_nbs
    from tfnbs.pairwise_stats import compute_p_val

    def scaled(n_made, function, *arguments, **options):
        return timed(function, *arguments, **options)[0] * n_draws / n_made

    people = [f"sub-{number}" for number in range(len(values))]
    groups = pd.DataFrame({"participant_id": people, "dx": ["A"] * 25 + ["B"] * 25})
    pairs = pd.DataFrame({"participant_id": people * 2, "session": np.repeat([1, 2], 50)})
    before, after = (np.array([edges_to_matrix(one, 0) for one in own]) for own in (values, later))
    ends, bctpy = np.triu_indices(53, 1), partial(scaled, 50, nbs_bct, thresh=3, k=50)
    kit = {"thresholds": [3], "n_permutations": n_draws, "seed": 0, "difference_direction": "a-b"}
    tfnbs = {"test_type": "two-sample", "method": "nbs", "threshold": 3, "use_mp": False}
    rows = []
    with threadpool_limits(1):
        of_pairs = {
            "dfc-kit": scaled(n_draws, paired_nbs, later - values, people, *ends, 53, **kit),
            "bctpy": bctpy(before.T, after.T, paired=True),
        }
        of_groups = {
            "tfnbs": scaled(1000, compute_p_val, before[:25], before[25:], 1000, **tfnbs),
            "bctpy": bctpy(before[:25].T, before[25:].T),
        }
        for name, table, term, own, peers in (
            ("50 pairs", pairs, "session", np.vstack([values, later]), of_pairs),
            ("25 against 25", groups, "dx", values, of_groups),
        ):
            asked = questions(table, contrast=term, permutations=n_draws)
            ours = fastest(3, edge_tests, asked, [patterns(own[np.concatenate(asked.plan.sample.members)])])[0]
            rows += [(name, f"{ours:.3f}", peer, f"{one:.1f}", f"{one / ours:,.0f}×") for peer, one in peers.items()]
    publish("components", ("Design", "Ours, s", "Peer", "Its seconds", "Ratio"), rows)


def family_finds(name, effect, seed):
    return [(table["p_corrected"] <= 0.05).any() for table in Cohort(name, seed, effect).tables()]


def families():
    false, true = [], []
    for name, case in DESIGNS.items():
        false.append((case.name, *(f"{one:.1%}" for one in repeat(family_finds, N_COHORTS, name, 0).mean(axis=0))))
        found = repeat(family_finds, N_COHORTS // 10, name, 2).mean(axis=0)
        true.append((case.name, *(f"{one:.0%}" for one in found)))
        print(*false[-1], *true[-1][1:], sep=" | ", flush=True)
    publish("family-level", ("Design", *_FAMILIES), false)
    publish("family-power", ("Design", *_FAMILIES), true)
    skewed = [(*sizes, rate(repeat(skewed_component, N_COHORTS, *sizes))) for sizes in ((10, 90), (110, 900))]
    publish("skewed-level", ("Small group", "Large group", "Any component"), skewed)


def relabelled_finds(output, seed):
    results = load_results(output)
    labels = np.where(np.random.default_rng(seed).permutation(len(results.metrics)) % 3, "A", "B")
    tables = _tables(results, _options(results, pd.DataFrame({"dx": labels}), permutations=199, random_seed=seed))
    p = [tables[f"{name}_statistics"]["p_corrected"] for name in _FILES]
    p += [tables["statistics"][name] for name in ("p_corrected_given_static", "p_corrected")]
    p += [tables[name]["q"] for name in ("edge_statistics", "static_edge_statistics")]
    return [(one <= 0.05).any() for one in p]


def relabelled():
    found = repeat(relabelled_finds, N_COHORTS, _analysis(300).root)
    names = (*_FAMILIES, "Measures", "Edges", "Static edges")
    publish("relabelled-level", ("Family", "Any finding"), list(zip(names, map(rate, found.T), strict=True)))
