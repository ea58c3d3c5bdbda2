"""``--harmonise``: each site's offset as a weighted sum of the runs' mean frames. The weights need only the table.

A site has two offsets. The *plain* one is its mean less the reference. The *kept* one leaves in what the contrasts and
covariates explain within sites. States are fitted after the plain one: the kept effect is an estimate, whose error
would set the sites apart, draw a state along itself, and so be found again by the test (compare Nygaard et al. 2016).
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dfnc_nipype.core.words import count, listing
from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.ids import loose
from dfnc_nipype.io.model import Harmonisation, Site
from dfnc_nipype.io.tables import column_key
from dfnc_nipype.statistics.matrices import Keys, term_columns
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.sample import Sample, read_sample
from dfnc_nipype.statistics.terms import Names

MIN_PEOPLE = 3
_ROUNDING = 1e-8


@dataclass(frozen=True)
class OffsetPlan:
    about: Harmonisation
    sites: np.ndarray  # each run's, from 0
    shares: np.ndarray  # each site's, of the people
    plain: np.ndarray  # sites × runs
    kept: np.ndarray


def plan_offsets(
    options: ContrastOptions, runs: pd.DataFrame, seconds: np.ndarray, model: Harmonisation | None, has_model: bool
) -> OffsetPlan:
    """For runs with ``participant_id`` and their entities. People weigh alike, and their runs by their ``seconds``."""
    runs = runs.reset_index(drop=True)
    names, people = Names(options, runs), pd.factorize(runs["participant_id"])[0]
    key, by_run = _read_sites(names, str(options.harmonise), runs)
    sites, levels = pd.factorize(by_run, sort=True)
    if len(levels) < 2 and not has_model:
        raise InputError(
            f"{names.path}: everybody has {key} {levels[0]}, so there is nothing to even out. Drop --harmonise."
        )
    weights = seconds / np.bincount(people, seconds)[people]
    plain = _site_means(sites, weights, len(levels))
    kept, terms = plain, []
    if options.contrast:
        _refuse_as_contrast(names, key)
        sample = read_sample(options, runs)
        terms = [*(term.text for term in sample.terms), *(name for name in sample.covariates if name != key)]
        kept = plain - _explained(sample, key, sites, weights, plain)
    n_people = pd.Series(people).groupby(sites).nunique()
    known = [site.name for site in model.sites] if model and column_key(model.column) == column_key(key) else []
    found = [
        Site(
            name=name,
            n_people=int(n_people[number]),
            effective_people=round(1 / float((np.bincount(people, kept[number]) ** 2).sum()), 2),
            in_model=_place(name, known),
        )
        for number, name in enumerate(levels)
    ]
    _require_people(names.path, key, [site for site in found if site.in_model is None], terms)
    about = Harmonisation(column=key, kept=terms, sites=found)
    return OffsetPlan(about, sites, np.bincount(sites, weights) / weights.sum(), plain, kept)


def site_offsets(
    plan: OffsetPlan, means: Iterable[np.ndarray], reference: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The plain and the kept ones, sites × features, from the runs' mean frames in pieces.

    Without a model's ``reference``, the sites are moved to the mean of all people.
    """
    plain, kept, first = np.zeros((len(plan.shares), 1)), np.zeros((len(plan.shares), 1)), 0
    for piece in means:
        rows = slice(first, first + len(piece))
        plain, kept, first = plain + plan.plain[:, rows] @ piece, kept + plan.kept[:, rows] @ piece, rows.stop
    target = plan.shares @ plain if reference is None else reference
    return (plain - target).astype(np.float32), (kept - target).astype(np.float32)


def _read_sites(names: Names, name: str, runs: pd.DataFrame) -> tuple[str, pd.Series]:
    key = names.key(name)
    by_run = runs[key] if key in names.entities else names.table.column(name, categorical=True).by_run
    if len(lacking := runs["participant_id"][by_run.isna()].unique()):
        raise InputError(
            f"{names.path}: --harmonise needs the {key} of every run, and none is known for {listing(lacking)}. Fill"
            " it in, or leave them out with --exclude."
        )
    return key, by_run


def _refuse_as_contrast(names: Names, key: str) -> None:
    for term in names.terms():
        if key in term.keys:
            raise InputError(
                f"{names.path}: --harmonise {key} removes the differences that --contrast {term.text} would test. Drop"
                " one of the two."
            )


def _site_means(sites: np.ndarray, weights: np.ndarray, n_sites: int) -> np.ndarray:
    """Sites × runs."""
    own = (sites == np.arange(n_sites)[:, None]) * weights
    return own / np.maximum(own.sum(axis=1, keepdims=True), 1e-300)


def _explained(sample: Sample, key: str, sites: np.ndarray, weights: np.ndarray, plain: np.ndarray) -> np.ndarray:
    """Sites × runs: the weights of what the terms explain of each site's mean, by their effects within sites.

    Runs that lack a value are not used for the effects, and count as average in their site's make-up.
    """
    terms = [*(term.keys for term in sample.terms), *((name,) for name in sample.covariates if name != key)]
    used = np.concatenate(sample.members)
    rows, root = np.repeat(range(len(sample.members)), list(map(len, sample.members))), np.sqrt(weights[used, None])
    explained, among_used = np.zeros_like(plain), _site_means(sites[used], weights[used], len(plain))
    if not len(used):  # which the plan of the tests refuses
        return explained
    overall, within = {}, {}
    for keys, columns in term_columns(sample.values, terms).items():
        centred = columns[rows] - np.average(columns[rows], 0, weights[used])
        lengths = np.linalg.norm(root * centred, axis=0)
        overall[keys] = centred / np.where(np.ptp(centred, axis=0) > 0, lengths, np.inf)
        within[keys] = overall[keys] - (among_used @ overall[keys])[sites[used]]
    for term in sample.terms:
        if _own_rank(within, term.keys) < _own_rank(overall, term.keys):
            raise InputError(
                f"{sample.path}: {term.text} is confounded with {key}: it does not vary enough within one {key} to"
                f" tell the two apart, so --harmonise would remove its effect too. Analyse people who share a {key}."
            )
    left, sizes, right = np.linalg.svd(root * np.hstack(list(within.values())), full_matrices=False)
    real = sizes > _ROUNDING  # a covariate that no site varies in goes with the sites
    make_up = plain[:, used] @ np.hstack(list(overall.values()))
    explained[:, used] = (make_up @ right[real].T / sizes[real]) @ (root * left[:, real]).T
    return explained


def _own_rank(columns: dict[Keys, np.ndarray], term: Keys) -> int:
    """What a term adds to the others."""
    others = np.hstack([0 * columns[term], *(own for keys, own in columns.items() if keys != term)])
    both = np.hstack([others, columns[term]])
    return int(np.linalg.matrix_rank(both, tol=_ROUNDING) - np.linalg.matrix_rank(others, tol=_ROUNDING))


def _place(name: str, known: list[str]) -> int | None:
    """Letter case and leading zeros count only where they tell the model's sites apart."""
    if name in known:
        return known.index(name)
    alike = [place for place, other in enumerate(known) if loose(other) == loose(name)]
    return alike[0] if len(alike) == 1 else None


def _require_people(path: str, key: str, sites: Collection[Site], terms: list[str]) -> None:
    if small := [site for site in sites if site.n_people < MIN_PEOPLE]:
        sizes = listing(f"{site.name} has {count(site.n_people, 'person', 'people')}" for site in small)
        raise InputError(
            f"{path}: --harmonise needs {MIN_PEOPLE} people for each {key}, or it would remove their own connectivity,"
            f" and {sizes}. Merge them with a like {key}, leave them out with --exclude, or drop --harmonise."
        )
    if unsure := [site.name for site in sites if site.effective_people < 1]:
        raise InputError(
            f"{path}: {key} is nearly confounded with {listing(terms, last='or')}, so the offset of {listing(unsure)}"
            " would be less certain than one person's connectivity. Drop a covariate, or --harmonise."
        )
