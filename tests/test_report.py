import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from tests.studies import SignalStudy, planted_runs, read

HOSTILE = ["<script>document.title='run'</script>", "$\\frac$ & $", "=SUM(A1)", 'say "hi"', "東"]


@pytest.fixture
def hostile_report(dfnc, signals, tmp_path, out):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame(rng.uniform(-40, 40, (12, 3)), columns=list("xyz")).assign(
        name=HOSTILE + list("abcdefg"), network=HOSTILE[:2] * 6
    )
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    people = pd.DataFrame(
        {"participant_id": [f"0{i}" for i in range(1, 7)], "group": HOSTILE[:2] * 3, "site": HOSTILE[0]}
    )
    people.to_csv(signals.root / "participants.tsv", sep="\t", index=False)
    dfnc(signals.root, out, "group", *signals.flags, "--nodes", tmp_path / "nodes.csv", "--contrast", "group")
    return out / "report.html"


def test_names_stay_text_and_the_page_needs_nothing_else(hostile_report, out):
    page = hostile_report.read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "http:" not in page and "https:" not in page
    assert page.count('src="data:image/png') == len(list(out.glob("figures/*.pdf"))) == 8
    assert read(out / "group/nodes.tsv")["name"][:5].tolist() == [*HOSTILE[:2], "'=SUM(A1)", *HOSTILE[3:]]
    assert read(out / "group/state-1_relmat.tsv").columns[4] == 'say "hi"'


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_runs_none_of_it(hostile_report, tmp_path):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path}/profile",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    page = subprocess.run(
        ["chromium", *flags, "--dump-dom", hostile_report.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<title>Brain states" in page and ">Methods</h2>" in page


def test_the_page_opens_with_what_is_doubtful_and_tells_what_ran(dfnc, tmp_path, out):
    study = SignalStudy(tmp_path / "in", 10, n_states=1)
    dfnc(study.root, out, "group", *study.flags, "--no-refine", "--low-pass", 0.3, "--taper-sigma", 0)
    opening, rest = (out / "report.html").read_text().split("<h2", 1)
    assert "no clear elbow" in opening and "motion is not known" in opening and "is not clear" in rest
    methods = (out / "logs/CITATION.md").read_text()
    assert "high-pass at 0.0227 Hz" in methods and not any(
        word in methods for word in ("low-pass", "Gaussian", "further starts", "HDBSCAN")
    )


def test_a_state_of_one_person_and_a_state_of_movers_are_pointed_out(dfnc, tmp_path, out):
    study = SignalStudy(tmp_path / "in", 16, n_states=1)
    other = planted_runs(16, 200, 12, 1, seed=7)[0]
    for person in range(16):
        share = 12 * person
        run = np.vstack([other[person][:share], study.runs[person][share:]])
        np.save(study.root / f"sub-{person + 1:02d}.npy", run + (5 * run[:, :1] if person == 3 else 0))
        np.savetxt(study.root / f"sub-{person + 1:02d}_fd.txt", np.where(np.arange(200) < share, 0.4, 0.1))
    printed = dfnc(study.root, out, "group", *study.flags, "--motion", "*_fd.txt", "--n-states", 3)
    assert "dominates state 3: sub-04" in printed and "goes with head motion" in printed
    assert sorted(read(out / "group/state_checks.tsv")["mean_fd"][:2]) == pytest.approx([0.1, 0.4], abs=0.03)
