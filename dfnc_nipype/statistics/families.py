"""The tables of the families of tests, each corrected by itself, for any values of the sample's rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dfnc_nipype.statistics.adjustment import Adjustment
from dfnc_nipype.statistics.columns import effect_names
from dfnc_nipype.statistics.component_tests import Graph, compare_components, no_components, resamples_for
from dfnc_nipype.statistics.design import Plan
from dfnc_nipype.statistics.edge_tests import EdgeTests, compare_edges, false_discovery_rates
from dfnc_nipype.statistics.linear_model import RobustModel
from dfnc_nipype.statistics.matrices import between_and_within
from dfnc_nipype.statistics.max_t import Doubt, affordable_resamples, max_t_tests, untested
from dfnc_nipype.statistics.network_tests import NetworkMeans, network_pairs
from dfnc_nipype.statistics.options import ContrastOptions
from dfnc_nipype.statistics.patterns import Patterns
from dfnc_nipype.statistics.resampling import Scheme


class Family(NamedTuple):
    table: pd.DataFrame
    about: dict[str, Any]  # for its sidecar


class Questions(NamedTuple):
    """The plan's tests, each with its automatic covariates."""

    plan: Plan
    adjustments: list[Adjustment]
    options: ContrastOptions

    def measures(
        self,
        values: np.ndarray,
        units: Sequence[str],
        n_resamples: int,
        doubt: Doubt | None = None,
        by_scores: bool = False,
    ) -> tuple[pd.DataFrame, list[list[Scheme]]]:
        """A row for each comparison and column of ``values``, indexed by the column; and each test's schemes."""
        testable = [number for number, one in enumerate(self.adjustments) if not one.inseparable]
        designs = [self.adjustments[number].design for number in testable]
        found = max_t_tests(values, designs, n_resamples, self.options.random_seed, doubt, by_scores)
        results, tables, schemes = dict(zip(testable, found, strict=True)), [], []
        for number, test in enumerate(self.plan.tests):
            own, used = results.get(number) or untested(values, test.design)
            for place, label in enumerate(test.question.labels):
                table = own.loc[place].copy()
                table.insert(0, "contrast", label)
                names = [effect_names(unit, test.question, is_pairwise=place > 0) for unit in units]
                table["effect_unit"], table["effect_size_name"] = zip(*names, strict=True)
                tables.append(table)
            schemes.append(used)
        return pd.concat(tables), schemes

    def transitions(self, probabilities: np.ndarray) -> Family:
        """Of rows × from × to."""
        steps = np.indices(probabilities.shape[1:]).reshape(2, -1).T + 1
        labels = pd.DataFrame(steps, columns=["from_state", "to_state"])
        return self._family(probabilities.reshape(len(probabilities), -1), labels, "probability per window")

    def networks(self, states: Sequence[Patterns], networks: Sequence[str], unit: str) -> Family:
        """``networks`` has each region's."""
        pairs, weights = network_pairs(networks)
        means = NetworkMeans(states, weights)
        labels = pd.DataFrame({"state": np.arange(len(states)) + 1}).merge(pairs, "cross")
        return self._family(means.values, labels, unit, means.unblended_p, by_scores=True)

    def given(self, values: np.ndarray, covariates: np.ndarray) -> Family:
        """The tests of rows × measures with further covariates, which enter as a user's would."""
        adjustments = []
        for one in self.adjustments:
            own = covariates[one.design.rows] - covariates.mean(axis=0)
            parts = [own] if one.design.within else between_and_within(own, one.design.people)
            adjustments.append(one._replace(design=one.design.allowing_for(*parts)))
        return self._replace(adjustments=adjustments)._family(values, pd.DataFrame(index=range(values.shape[1])), "")

    def edges(
        self, states: Sequence[Patterns], labels: pd.DataFrame, unit: str, are_edges: bool = True
    ) -> tuple[pd.DataFrame, Family]:
        """The tests of each edge, or region, indexed by the question's number; and those of the edges' components."""
        tables, graphs, unknown = {}, {}, np.full(len(labels), np.nan)
        for number, (test, adjustment) in enumerate(zip(self.plan.tests, self.adjustments, strict=True)):
            for state, patterns in enumerate(states, 1):
                model = RobustModel(adjustment.design, adjustment.design.usable(patterns.known))
                found = EdgeTests(unknown, unknown, np.nan)
                if model.estimable and not adjustment.inseparable:
                    found = compare_edges(model, patterns.read, patterns.directions)
                if are_edges and np.isfinite(found.p).any():
                    graphs[number, state] = Graph(model, patterns, found)
                tables[number, state] = pd.DataFrame({"state": state, **labels}).assign(
                    contrast=test.question.label,
                    effect=found.effect,
                    n=model.design.n_people(model.places),
                    p=found.p,
                    effect_unit=effect_names(unit, test.question)[0],
                )
        components = self._components(graphs, tables)
        table = pd.concat(tables).droplevel([1, 2])
        table.insert(list(table).index("p") + 1, "q", false_discovery_rates(table["p"].to_numpy()))
        return table, components

    def _components(self, graphs: dict[tuple[int, int], Graph], edges: dict[tuple[int, int], pd.DataFrame]) -> Family:
        """Gives each table of ``edges`` its column ``component``."""
        options, found = self.options, {}
        if n_resamples := resamples_for(list(graphs.values()), options.permutations):
            tested = compare_components(list(graphs.values()), options.nbs_threshold, n_resamples, options.random_seed)
            found = dict(zip(graphs, tested, strict=True))
        tables = []
        for (number, state), own in edges.items():
            table, own["component"] = found.get((number, state)) or no_components(len(own))
            table.insert(0, "contrast", self.plan.tests[number].question.label)
            table.insert(1, "state", state)
            tables.append(table)
        table = pd.concat([one for one in tables if len(one)] or tables[:1], ignore_index=True)
        about = {"Threshold": options.nbs_threshold, "Permutations": n_resamples}
        return Family(table, about | {"TooLarge": bool(graphs) and not n_resamples})

    def _family(
        self, values: np.ndarray, labels: pd.DataFrame, unit: str, doubt: Doubt | None = None, by_scores: bool = False
    ) -> Family:
        designs = [one.design for one in self.adjustments if not one.inseparable]
        n_resamples = affordable_resamples(values, designs, self.options.permutations, by_scores)
        table = self.measures(values, [unit] * len(labels), n_resamples, doubt, by_scores)[0]
        for place, name in enumerate(labels, 1):
            table.insert(place, name, labels[name].to_numpy()[table.index])
        return Family(table.reset_index(drop=True), {"Permutations": n_resamples})
