"""Comparing an OUTPUT with expected values, and keeping account of what was compared."""

import json

import numpy as np
import pandas as pd

from tests.studies import contents


class Ledger:
    def __init__(self, root):
        self.root, self.unchecked = root, set(contents(root))

    def path(self, name):
        self.unchecked.discard(name)
        return self.root / name

    def read(self, name):
        text = dict.fromkeys(("session", "run", "site", "top_site"), str)
        return pd.read_csv(self.root / name, sep="\t", na_values="n/a", keep_default_na=False, dtype=text)

    def table(self, name, expected, about=None, atol=1e-6, **tolerances):
        """``name``.tsv has just these columns and values; its sidecar describes each, and holds ``about`` besides."""
        found, expected = self.read(f"{name}.tsv"), pd.DataFrame(expected)
        assert (set(found), len(found)) == (set(expected), len(expected)), name
        for column in expected:
            compare(
                found[column].tolist(), expected[column].tolist(), tolerances.get(column, atol), f"{name}: {column}"
            )
        sidecar = json.loads(self.path(f"{name}.json").read_text())
        assert all(sidecar.pop(column)["Description"] for column in found), name
        compare(sidecar, about or {}, atol, f"{name}.json")
        self.path(f"{name}.tsv")

    def array(self, name, expected, atol):
        compare(np.load(self.path(name)), expected, atol, name)

    def json(self, name, expected, atol=1e-9):
        compare(json.loads(self.path(name).read_text()), expected, atol, name)


def compare(found, expected, atol, where):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            compare(found[key], expected[key], atol, f"{where}: {key}")
    elif np.asarray(expected).dtype.kind in "fiub" and np.size(expected):
        assert np.shape(found) == np.shape(expected), where
        np.testing.assert_allclose(np.asarray(found, float), expected, atol=atol, rtol=1e-6, err_msg=where)
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for one, other in zip(found, expected, strict=True):
            compare(one, other, atol, where)
    else:
        assert found == expected or (expected is None and pd.isna(found)), where
