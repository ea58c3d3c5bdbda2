"""Speed, quality and memory of finding states."""

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.inputs import HCP_TR, SCRATCH, hcp_cohort, made, simulated_cohort
from benchmarks.measure import command, fastest, fresh_output, publish, timed
from dfnc_nipype import sliding_window_connectivity
from dfnc_nipype.core.kmeans import cluster_means, cluster_sums, squared_distances

HCP = ("--timeseries", "*.npy", "--tr", HCP_TR)


def inertia(windows, centres):
    return squared_distances(windows, centres).min(axis=1).sum()


def our_centres():
    return np.load(SCRATCH / "output/group/centroids.npy")


def windows():
    rows = []
    for n_volumes, n_regions, tr in (
        (1200, 53, HCP_TR),
        (150, 20, 2),
        (490, 116, 1),
        (300, 400, 2),
        (1200, 400, HCP_TR),
    ):
        signals = np.random.default_rng(0).standard_normal((n_volumes, n_regions))
        with threadpool_limits(1):
            ours, loop = (
                fastest(5, route, signals, tr)[0] for route in (sliding_window_connectivity, peers.loop_windows)
            )
        rows.append(
            (f"{n_volumes} × {n_regions}, TR {tr} s", f"{1e3 * ours:.1f}", f"{1e3 * loop:.1f}", f"{loop / ours:.1f}×")
        )
    publish("windows", ("Volumes × regions", "Ours, ms", "NumPy loop, ms", "Ratio"), rows)


def paper_size():
    root = hcp_cohort(833)
    files = sorted(root.glob("*.npy"))
    plain = command(root, "group", *HCP, "--no-refine")
    ours = command(root, "group", *HCP)
    rows = [
        ("**dfnc-nipype**", f"{ours.seconds:.1f}", "", ""),
        ("dfnc-nipype `--no-refine`", f"{plain.seconds:.1f}", "", ""),
    ]

    def add(name, seconds):
        rows.append((name, f"{seconds:,.0f}", f"{seconds / ours.seconds:.0f}×", f"{seconds / plain.seconds:.1f}×"))

    add(
        "Two steps with a NumPy loop and faiss (a third of the people, times three)",
        3 * timed(peers.plain_two_step, "faiss", files[::3])[0],
    )
    add(
        "The same with scikit-learn (a tenth of the people, times ten)",
        10 * timed(peers.plain_two_step, "scikit-learn", files[::10])[0],
    )
    points = peers.all_windows(files)[0]
    sweep = {k: timed(KMeans(k, n_init=1, random_state=0, copy_x=False).fit, points) for k in range(2, 11)}
    add(
        "scikit-learn over all windows, k = 2…10 (one restart, times five; windows not counted)",
        5 * sum(seconds for seconds, _ in sweep.values()),
    )
    publish("paper-size", ("Route", "Seconds", "Against ours", "Against `--no-refine`"), rows)

    rows = []
    for k in range(2, 9):
        command(root, "group", *HCP, "--n-states", k, output=SCRATCH / "output")
        model = sweep[k][1]
        rows.append(
            (k, f"{inertia(points, our_centres()) / inertia(points, model.cluster_centers_):.6f}", model.n_iter_)
        )
    publish("paper-size-inertia", ("K", "Inertia, ours / one restart", "Its iterations"), rows)


def quality():
    root, output = hcp_cohort(300), fresh_output()

    def total(*flags):
        command(root, "group", *HCP, *flags, output=output)
        metrics = pd.read_csv(SCRATCH / "output/group/metrics.tsv", sep="\t")
        return metrics["inertia"] @ metrics["n_windows"]

    routes = (("--clustering", "conventional"), (), ("--no-refine",))
    best, *others = (np.array([total("--n-states", k, *flags) for k in range(2, 9)]) for flags in routes)
    rows = [(k, *(f"{other[k - 2] / best[k - 2]:.6f}" for other in others)) for k in range(2, 9)]
    publish("quality", ("K", "Default", "`--no-refine`"), rows)


def other_tools():
    for n_people in (833, 120):
        against_other_tools(n_people)


def against_other_tools(n_people, k=5):
    """On the runs of full length, as comet-toolbox takes no others."""
    files = [path for path in sorted(hcp_cohort(833).glob("*.npy")) if len(np.load(path)) == 1195][:n_people]
    root = made(f"hcp-equal-{n_people}", lambda folder: [(folder / path.name).hardlink_to(path) for path in files])
    ours = command(root, "group", *HCP, "--n-states", k)
    routes = {
        "`TwoStepKMeans`": (peers.our_estimator,),
        "Mini-batch k-means, with a NumPy loop": (peers.minibatch,),
        "dfc-kit, mini-batch": (peers.dfc_kit, "minibatch"),
        "dfc-kit, Lloyd": (peers.dfc_kit, "lloyd"),
        "comet-toolbox, at its default step of 15 volumes": (peers.comet, 15),
    }
    if n_people > 200:  # dfc-kit's route holds all windows in float64, more than once
        routes = {name: route for name, route in routes.items() if "dfc-kit" not in name}
    results = {name: timed(route, files, k, *options) for name, (route, *options) in routes.items()}
    points = peers.all_windows(files)[0]
    rows = [("**dfnc-nipype**", f"{ours.seconds:.1f}", "", "1")]
    for name, (seconds, (labels, step)) in results.items():
        own = points.reshape(len(files), -1, 1378)[:, ::step].reshape(-1, 1378)
        centres = cluster_means(*cluster_sums(own, np.ones(len(own)), labels.astype(int), k), 0)
        rows.append(
            (
                name,
                f"{seconds:.1f}",
                f"{seconds / ours.seconds:.1f}×",
                f"{inertia(points, centres) / inertia(points, our_centres()):.4f}",
            )
        )
    publish(
        f"other-tools-{n_people}", (f"{len(files)} people", "Seconds", "Against ours", "Inertia against ours"), rows
    )


def scale():
    cohorts = {
        "500 people, 1,195 × 53": hcp_cohort(500),
        "833 people, 1,195 × 53": hcp_cohort(833),
        "5,000 people, 1,195 × 53": hcp_cohort(5000),
        "100 people, 1,200 × 400": simulated_cohort(100, 1200, 400),
        "40,000 people, 490 × 53": simulated_cohort(40000, 490, 53),
    }
    rows = []
    for name, root in cohorts.items():
        cost = command(root, "group", *HCP)
        again = command(root, "group", *HCP, output=SCRATCH / "output")
        page = (SCRATCH / "output/report.html").stat().st_size / 1e6
        rows.append(
            (
                name,
                f"{cost.seconds:.1f}",
                f"{cost.gigabytes:.2f}",
                f"{cost.summed_rss:.2f}",
                f"{again.seconds:.1f}",
                f"{page:.1f}",
            )
        )
    publish("scale", ("Cohort", "Seconds", "Peak GB", "Summed RSS, GB", "Run again, s", "Report, MB"), rows)
