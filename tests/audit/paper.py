"""The tables and figures by group.

``rows`` are what a contrast compared: each has a ``participant_id``, its ``runs``, its ``group`` and any traits. Groups
are in the order of their first rows.
"""

import html
import re
from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd

from tests.audit.ledger import compare
from tests.audit.states import mean_window, measures, static

TESTED = ["effect", "ci_low", "ci_high", "effect_unit", "statistic", "dof_numerator", "dof", "p", "p_corrected"]
QUALITY = ["mean_fd", "censored_percent", "scan_minutes"]
NAMES = {
    "occupancy": "Occupancy of state {} (fraction of the time)",
    "dwell_time": "Dwell time in state {} (s)",
    "transitions_per_minute": "Transition rate (transitions per minute)",
    "people": "People",
    "runs": "Runs",
    "mean_fd": "Head motion (mean FD, mm)",
    "censored_percent": "Volumes censored (%)",
    "scan_minutes": "Scan length (minutes)",
}


def in_words(name):
    return NAMES.get(re.sub(r"_\d+$", "", name), name).format(name.rpartition("_")[2])


def measure_columns(k):
    states = range(1, k + 1)
    return [*(f"occupancy_{i}" for i in states), "transitions_per_minute", *(f"dwell_time_{i}" for i in states)]


def known_mean(values):
    known = [one for one in values if not np.isnan(one).any()]
    return np.mean(known, axis=0) if known else np.nan * values[0]


def by_person(rows, value):
    return [known_mean(list(map(value, own["runs"]))) for _, own in rows.groupby("participant_id", sort=False)]


def moments(values):
    known = [one for one in values if not np.isnan(one)]
    return {"mean": known_mean(values), "sd": np.std(known, ddof=1) if known[1:] else np.nan, "n": len(known)}


def check_paper(ledger, figures, contrasts, compares=lambda label, group: True):
    """``contrasts`` has, by label, the rows and the names of their traits. The figures that are checked are removed."""
    groups = [
        ({"contrast": label, "group": name}, own, traits)
        for label, (rows, traits) in contrasts.items()
        for name, own in rows.groupby("group", sort=False)
    ]
    k = len(groups[0][1]["runs"].iloc[0][0].centres)
    people, sample, transitions, described = [], [], [], []
    for key, rows, traits in groups:
        people += [key | row for row in quality(rows)]
        sample += [key | {"level": np.nan} | row for row in characteristics(rows, traits)]
        found = pd.DataFrame(map(measures, rows["runs"])).groupby(rows["participant_id"].to_numpy()).mean()
        described += [key | {"measure": name} | moments(found[name].tolist()) for name in measure_columns(k)]
        for i, j in product(range(1, k + 1), repeat=2):
            transitions.append(key | {"from_state": i, "to_state": j} | moments(found[f"transition_{i}_{j}"].tolist()))
    sample = pd.DataFrame(sample)
    ledger.table("group/sample", sample.assign(level=sample["level"].astype(object).replace(np.nan, None)))
    ledger.table("group/sample_people", people)
    ledger.table("group/transitions", transitions)
    if None in contrasts:
        ledger.table("group/summary", described, atol=1e-5)
        return check_page(ledger)
    summary = [
        row | {name: test[name] for name in ["contrast", *TESTED]}
        for test in ledger.read("group/statistics.tsv").to_dict("records")
        for row in described
        if row["measure"] == test["measure"]
        and row["contrast"].split(": ")[0] == test["contrast"].split(": ")[0]
        and (
            test["contrast"] == row["contrast"]
            or (test["contrast"] not in contrasts and compares(test["contrast"], row["group"]))
        )
    ]
    ledger.table("group/summary", summary, atol=1e-5)
    check_page(ledger)

    values = [lambda runs, state=state: mean_window(runs, state, settled=True) for state in range(k)] + [static]
    means = np.array([[known_mean(by_person(rows, value)) for value in values] for _, rows, _ in groups])
    ledger.array("group/sample_connectivity.npy", means, 2e-4)
    for number, label in enumerate(contrasts, 1):
        ending = f"-{number}" if number > 1 else ""
        own = [place for place, (key, _, _) in enumerate(groups) if key["contrast"] == label]
        names = [groups[place][0]["group"] for place in own]
        check_connectivity(
            ledger, figures.pop(f"group-states{ending}"), figures.pop(f"networks{ending}"), label, names, means[own]
        )
        steps = np.reshape([row["mean"] for row in transitions if row["contrast"] == label], (-1, 1, k, k))
        tests = of_contrast(ledger, "transition_statistics", label)
        effects, p = (
            tests.pivot(index="from_state", columns="to_state")[name].to_numpy(float)
            for name in ("effect", "p_corrected")
        )
        check_sheet(figures.pop(f"transitions{ending}"), names, steps, effects[None], p[None] <= 0.05)
        for axes, column in zip(figures.pop(f"motion{ending}"), QUALITY, strict=True):
            assert axes.get_ylabel() == in_words(column)
            for line, place in zip(axes.lines, own, strict=True):
                expected = sorted(row[column] for row in quality(groups[place][1]))
                compare(np.sort(line.get_ydata()), expected, 1e-6, column)


def quality(rows):
    for person, own in rows.groupby("participant_id", sort=False):
        runs = [one.run for row in own["runs"] for one in row]
        yield {
            "participant_id": person,
            "n_runs": len(runs),
            "mean_fd": np.mean([np.nanmean(run.motion) for run in runs]),
            "censored_percent": 100 * np.mean(~np.concatenate([run.kept for run in runs])),
            "scan_minutes": sum(run.tr * len(run.kept) for run in runs) / 60,
        }


def characteristics(rows, traits):
    yield {"characteristic": "people", "n": rows["participant_id"].nunique()}
    yield {"characteristic": "runs", "n": sum(map(len, rows["runs"]))}
    for name in traits:
        if rows[name].dtype.kind in "fi":
            yield {"characteristic": name} | moments(rows.groupby("participant_id")[name].mean().tolist())
        else:
            for level in rows[name].cat.categories:
                yield {
                    "characteristic": name,
                    "level": level,
                    "n": len(set(rows["participant_id"][rows[name] == level])),
                }
    for name in QUALITY:
        yield {"characteristic": name} | moments([row[name] for row in quality(rows)])


def of_contrast(ledger, name, label):
    table = ledger.read(f"group/{name}.tsv")
    return table[table["contrast"] == label]


def check_page(ledger):
    """Every number in the page's tables of the sample and of the measures, against the files."""
    page = (ledger.root / "report.html").read_text()

    def shown(kind):
        for table in re.findall(rf'<table class="paper {kind}">(.*?)</table>', page, re.DOTALL):
            rows = re.findall(r"<tr(.*?)>(.*?)</tr>", table, re.DOTALL)
            cells = [list(map(html.unescape, re.findall(r"<t[hd]>(.*?)</t[hd]>", row, re.DOTALL))) for _, row in rows]
            yield cells[0], cells[1:], ["found" in mark for mark, _ in rows[1:]]

    def same(cells, expected):
        numbers = re.findall(r"n/a|-?\d+(?:\.\d+)?(?:e[-+]\d+)?", re.sub(r"(?<=\d),(?=\d)", "", " ".join(cells)))
        np.testing.assert_allclose([float(one.replace("n/a", "nan")) for one in numbers], expected, rtol=5e-3)

    def parts(name):
        return (own for _, own in ledger.read(f"group/{name}.tsv").groupby("contrast", sort=False, dropna=False))

    for (header, rows, _), table in zip(shown("sample"), parts("sample"), strict=True):
        assert header[1:] == table["group"].unique().tolist()
        for column, (_, own) in enumerate(table.groupby("group", sort=False), 1):
            for cells, row in zip(rows, own.itertuples(), strict=True):
                if isinstance(row.level, str):
                    assert cells[0] == f"{row.characteristic}: {row.level}"
                    same([cells[column]], [row.n, round(100 * (row.n / own["n"].iloc[0]))])
                else:
                    assert cells[0] == in_words(row.characteristic)
                    same([cells[column]], [row.n] if np.isnan(row.mean) else [row.mean, row.sd])
    for (header, rows, marks), table in zip(shown("summary"), parts("summary"), strict=True):
        assert header[1 : 1 + table["group"].nunique()] == table["group"].unique().tolist()
        for cells, mark, (name, own) in zip(rows, marks, table.groupby("measure", sort=False), strict=True):
            expected, test = own[["mean", "sd", "n"]].to_numpy().ravel().tolist(), own.iloc[0]
            if "p" in own and pd.notna(test["effect"]):
                spare = ["effect_unit", *(["dof_numerator"] if test["dof_numerator"] == 1 else [])]
                expected += test[TESTED].drop(spare).tolist()
            assert (cells[0], mark) == (in_words(name), test.get("p_corrected", 1) <= 0.05)
            same(cells[1:], expected)


def check_connectivity(ledger, of_edges, of_networks, label, names, means):
    nodes = ledger.read("group/nodes.tsv")
    networks, n_rows = nodes["network"].unique().tolist(), means.shape[1]
    regions = [name for network in networks for name in nodes["name"][nodes["network"] == network]]
    ends = [(nodes["name"][i], nodes["name"][j]) for i, j in zip(*np.triu_indices(len(nodes), 1), strict=True)]
    network_of = dict(zip(nodes["name"], nodes["network"], strict=True))
    sets = {
        (row.get("state", n_rows), row["component"])
        for start in ("", "static_")
        for row in of_contrast(ledger, f"{start}component_statistics", label).to_dict("records")
        if row["p_corrected"] <= 0.05
    }
    for axes, kind, end, order, block in (
        (of_edges, "edge", "region", regions, str),
        (of_networks, "network", "network", networks, network_of.get),
    ):
        expected = np.full((len(names), n_rows, len(order), len(order)), np.nan)
        for i, j in np.ndindex(len(order), len(order)):
            if chosen := [place for place, pair in enumerate(ends) if set(map(block, pair)) == {order[i], order[j]}]:
                expected[..., i, j] = means[..., chosen].mean(axis=2)
        effects, marks = np.full(expected.shape[1:], np.nan), np.zeros(expected.shape[1:], bool)
        connected = np.full(expected.shape[1:], np.nan)
        tests = [of_contrast(ledger, f"{start}{kind}_statistics", label) for start in ("", "static_")]
        for test in pd.concat([tests[0], tests[1].assign(state=n_rows)]).to_dict("records"):
            i, j = (order.index(test[f"{end}_{side}"]) for side in "ab")
            cells = (test["state"] - 1, [i, j], [j, i])
            effects[cells], marks[cells] = test["effect"], test.get("q", 1) < 0.05 or test.get("p_corrected", 1) <= 0.05
            if (test["state"], test.get("component")) in sets:
                connected[cells] = test["effect"]
        check_sheet(axes, names, expected, effects, marks, connected[: n_rows * np.isfinite(connected).any()])


def check_sheet(all_axes, names, means, effects, marks, connected=()):
    """Panels are found by where they lie: a column for each group under its name, and then the effect."""
    axes, n_rows, size = all_axes[0], means.shape[1], means.shape[2]
    images = sorted(axes.images, key=lambda image: (image.get_extent()[0], image.get_extent()[3]))
    drawn = [image.get_array().filled(np.nan) for image in images]
    compare(drawn, np.array([*np.concatenate(means), *effects, *connected]), 2e-4, "matrices")
    first = len(names) * n_rows
    assert {image.get_clim() for image in images[:first]} == {all_axes[1].get_xlim()}
    assert {image.get_clim() for image in images[first:]} == {all_axes[2].get_xlim()}
    for name, image in zip(names, images[::n_rows], strict=False):
        left, right, _, top = image.get_extent()
        above = [text.get_text() for text in axes.texts if left < text._x < right and text._y < top]
        assert [text.replace("\n", " ") for text in above] == [name]
    dots = np.vstack([line.get_xydata() for line in axes.lines])
    for image, own in zip(images[first : first + n_rows], marks, strict=True):
        left, right, bottom, top = image.get_extent()
        cells = np.floor((dots - [left, top]) / [right - left, bottom - top] * size)[:, ::-1]
        assert [cell for cell in cells.tolist() if 0 <= cell[0] < size] == np.argwhere(own).tolist()


def panels(all_axes, ledger, label, rows):
    """Each panel, and the rows with its measure as ``y``. Its labels are checked."""
    found, tests = pd.DataFrame(map(measures, rows["runs"])), of_contrast(ledger, "statistics", label)
    for axes, test in zip(all_axes, tests.itertuples(), strict=True):
        assert axes.get_ylabel().replace("\n", " ") == in_words(test.measure)
        note = f"corrected p = {test.p_corrected:.3g}{' *' * (test.p_corrected <= 0.05)}"
        assert axes.get_title() == ("not tested" if np.isnan(test.p_corrected) else note)
        yield axes, rows.assign(y=found[test.measure].to_numpy())


def check_scatter(all_axes, ledger, label, rows, score):
    for axes, found in panels(all_axes, ledger, label, rows):
        groups = found.dropna(subset="y").groupby("group", sort=False)
        for dots, line, (_, own) in zip(axes.lines[::2], axes.lines[1::2], groups, strict=True):
            compare(dots.get_xydata(), own[[score, "y"]].to_numpy(), 1e-4, "dots")
            compare(line.get_ydata(), np.polyval(np.polyfit(own[score], own["y"], 1), line.get_xdata()), 1e-4, "line")


def check_changes(all_axes, ledger, label, rows):
    """``along`` has the names of the rows' occasions."""
    for axes, found in panels(all_axes, ledger, label, rows):
        occasions, groups = [text.get_text() for text in axes.get_xticklabels()], found.groupby("group", sort=False)
        assert occasions == found["along"].unique().tolist()
        for lines, mean, (_, own) in zip(axes.collections, axes.lines[1::2], groups, strict=True):
            compare(mean.get_ydata(), own.groupby("along")["y"].mean()[occasions], 1e-4, "means")
            for path, (_, person) in zip(lines.get_paths(), own.groupby("participant_id"), strict=True):
                person = person.dropna(subset="y")
                assert [occasions[round(x)] for x in path.vertices[:, 0]] == person["along"].tolist()
                np.testing.assert_allclose(path.vertices[:, 1], person["y"], atol=1e-4)


def check_mean_maps(ledger, all_axes, runs):
    images = [nib.load(next(ledger.root.glob(f"{run.prefix}*_components.nii.gz"))) for run in runs]
    mean, stored = (
        np.mean([one.get_fdata() for one in images], axis=0),
        nib.load(ledger.path("group/components.nii.gz")),
    )
    compare(stored.get_fdata(), mean, 1e-5, "maps")
    compare(stored.affine, images[0].affine, 0, "their grid")
    used = [run.prefix.split("/")[-1].split("_space")[0] for run in runs]
    ledger.json("group/components.json", {"Runs": used, "Space": "MNI152NLin2009cAsym"})
    assert stored.affine[0, 0] < 0  # so the left of the brain comes last
    names = ledger.read("group/nodes.tsv")["name"]
    for own, name, image, text in zip(
        np.moveaxis(mean, 3, 0), names, all_axes[0].images[1::2], all_axes[0].texts, strict=True
    ):
        peak = np.argwhere(own == own.max())[0]
        shares = np.rot90(own[::-1, :, peak[2]]) / own.max()
        compare(image.get_array().filled(np.nan), np.where(shares >= 1 / 3, shares, np.nan), 1e-5, name)
        assert text.get_text() == f"{name}\nz = {nib.affines.apply_affine(stored.affine, peak)[2]:.0f}"
