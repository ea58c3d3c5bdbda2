"""What the report says of ``--harmonise``."""

from collections.abc import Iterator

from dfnc_nipype.core.words import count, listing
from dfnc_nipype.results import Results

_FEW_PEOPLE = 10


def warnings(results: Results) -> Iterator[str]:
    if not (about := results.model.harmonisation):
        return
    if results.connectivity.remove_run_mean:
        yield "--harmonise changes no window here: --remove-run-mean has removed each site's mean already."
        return
    if known := [site.name for site in about.sites if site.in_model is not None]:
        yield (
            f"The model knows {about.column} {listing(known)} by name, and its offsets were used. If a name means"
            " another scanner here, rename it in the participants table."
        )
    if few := [site.name for site in about.sites if site.in_model is None and site.effective_people < _FEW_PEOPLE]:
        yield (
            f"The offset of {about.column} {listing(few)} is as uncertain as a mean of under {_FEW_PEOPLE} people, so"
            " removing it also removes some of those people's own connectivity."
        )


def findings(results: Results) -> Iterator[str]:
    if (about := results.model.harmonisation) and not results.connectivity.remove_run_mean:
        kept = f"only the effects of {listing(about.kept)} were kept" if about.kept else "nothing was kept"
        yield (
            f"The windows were harmonised by {about.column} ({count(len(about.sites), 'level')}). Of what else sets"
            f" those apart, such as who their people are, {kept}."
        )


def methods(results: Results) -> Iterator[str]:
    if not (about := results.model.harmonisation) or results.connectivity.remove_run_mean:
        return
    has_model, n_known = bool(results.settings.model), sum(site.in_model is not None for site in about.sites)
    if n_known:
        yield (
            f"The windows of {count(n_known, 'level')} of {about.column} had the offsets of the earlier analysis"
            " subtracted."
        )
    if not (n_new := len(about.sites) - n_known):
        return
    target = "that of the earlier analysis" if has_model else "the cohort's"
    yield (
        f"For {count(n_new, 'further level' if n_known else 'level')} of {about.column}, the level's mean window"
        f" was moved to {target}, by subtracting an offset from each window."
    )
    if about.kept:
        yield (
            f"The offsets were estimated by least squares together with the effects of {listing(about.kept, 40)},"
            " which were left in the windows that were assigned to states."
        )
    if about.kept and not has_model:
        yield "The states themselves were fitted with each level's whole mean removed, and so blind to those effects."
