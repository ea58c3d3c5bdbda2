"""Every feature through the command, the graph under Nipype's own MultiProc, and the estimators."""

import json
import os
import shutil
import sys
from pathlib import Path

from benchmarks import inputs
from benchmarks.inputs import SCRATCH, simulated_cohort
from benchmarks.measure import call, command, fresh_output, measure, publish, timed

NPY = {"timeseries": "sub-?????.npy"}


def as_flags(settings):
    words = [word for name, value in settings.items() for word in ("--" + name.replace("_", "-"), value)]
    return [word for word in words if word is not True]  # a switch takes no value


def through_graph(root, level, settings):
    from dfnc_nipype import Settings
    from dfnc_nipype.workflows import init_dfnc_wf

    output = fresh_output()
    workflow = init_dfnc_wf(
        settings=Settings(input_dir=root, output_dir=output, nprocs=2, **json.loads(settings)), level=level
    )
    workflow.base_dir = str(output / ".nipype")
    workflow.config["execution"] |= {"poll_sleep_duration": 0.05, "crashdump_dir": str(output)}
    workflow.run("MultiProc", {"n_procs": 2})


def through_estimators(root, level, settings):
    import numpy as np

    import dfnc_nipype as dfnc

    settings = json.loads(settings)
    if "timeseries" not in settings:
        runs = sorted(Path(root).glob("sub-*/func/*_bold.*nii*"))
        mask = next(Path(root).glob("sub-*/func/*_mask.nii.gz"), None)
        signals = dfnc.HDBSCANParcellation(
            settings.get("atlas", "talairach"), mask_img=mask, t_r=2, high_pass=1 / 44, low_pass=0.15, n_jobs=2
        ).fit_transform(runs)
        return signals
    files = sorted(Path(root).glob(settings["timeseries"]))
    trs = [json.loads(path.with_suffix(".json").read_text())["RepetitionTime"] for path in files]

    class Lazy:
        __len__ = files.__len__

        def __getitem__(self, index):
            signals = (np.load if files[index].suffix == ".npy" else np.loadtxt)(files[index])
            if "motion" in settings:
                signals[np.loadtxt(files[index].with_name(files[index].stem + "_fd.txt")) > 0.5] = np.nan
            return dfnc.sliding_window_connectivity(signals, trs[index])

    return dfnc.TwoStepKMeans(batch_size=settings.get("batch_size", 1), step=44 / 16, n_jobs=2, random_state=0).fit(
        Lazy(), tr=trs
    )


def cases():
    """Each feature's inputs, small and large, with its level, its settings, and whether an estimator covers it."""
    usual = [simulated_cohort(n, 600, 40) for n in (12, 240)]
    cifti = [inputs.cifti_study(1, 200), inputs.cifti_study(4, 600)]
    images = [
        inputs.example_study(n_people=2, voxel_size=4.0, seed=3),
        inputs.example_study(n_people=12, voxel_size=3.0, seed=3),
    ]
    return {
        "12 / 240 runs of 600 × 40": (usual, "group", NPY, True),
        "Short runs: 12 / 600 of 180 × 20": ([simulated_cohort(n, 180, 20) for n in (12, 600)], "group", NPY, True),
        "Long runs: 2 / 24 of 6,000 × 40": ([simulated_cohort(n, 6000, 40) for n in (2, 24)], "group", NPY, True),
        "400 regions: 2 / 10 runs of 200": ([simulated_cohort(n, 200, 400, (2,)) for n in (2, 10)], "group", NPY, True),
        "20% censored: 12 / 240": (
            [simulated_cohort(n, 600, 40, censored=0.2) for n in (12, 240)],
            "group",
            NPY | {"motion": "*_fd.txt"},
            True,
        ),
        "Mixed TRs: 12 / 240": ([simulated_cohort(n, 600, 40, (0.5, 0.8, 2)) for n in (12, 240)], "group", NPY, True),
        "Batches of 100: 12 / 240": (usual, "group", NPY | {"batch_size": 100}, True),
        "Text input: 12 / 240": (
            [simulated_cohort(n, 600, 40, extension="tsv") for n in (12, 240)],
            "group",
            {"timeseries": "sub-*.tsv"},
            True,
        ),
        "Statistics: 12 / 240": (usual, "group", NPY | {"contrast": "group", "covariates": "age"}, False),
        "Saved windows: 12 / 240": (usual, "group", NPY | {"save_windows": True}, False),
        "4 surrogates: 12 / 240": (usual, "group", NPY | {"null": 4}, False),
        "Regions and signals: 2 at 4 mm / 12 at 3 mm": (images, "participant", {}, True),
        "ICA: 2 at 4 mm / 12 at 3 mm": (
            images,
            "participant",
            {"regions": "ica", "template": str(inputs.whole_brain_template())},
            False,
        ),
        "CIFTI: 1 of 200 / 4 of 600 volumes": (
            cifti,
            "participant",
            {"atlas": str(cifti[0] / "areas.dlabel.nii"), "denoise": "none"},
            True,
        ),
    }


def features():
    rows = []
    for name, (roots, level, settings, has_estimator) in cases().items():
        routes = [
            [command(root, level, *as_flags(settings)) for root in roots],
            *(
                [call(route, root, level, json.dumps(settings)) for root in roots]
                for route in [through_graph, through_estimators][: 1 + has_estimator]
            ),
        ]
        cells = [" / ".join(f"{cost.seconds:.1f}" for cost in costs) for costs in routes]
        rows.append((name, *[*cells, ""][:3], f"{routes[0][1].gigabytes:.2f}"))
    publish("features", ("Input, small / large", "Command, s", "Graph, s", "Estimators, s", "Command's peak GB"), rows)


def through_states_workflow(root):
    from dfnc_nipype import Settings
    from dfnc_nipype.workflows import init_states_wf

    workflow = init_states_wf(settings=Settings(output_dir=(output := fresh_output()), nprocs=2))
    workflow.inputs.inputnode.timeseries_files = sorted(map(str, Path(root).glob("*.npy")))
    workflow.base_dir = str(output / ".nipype")
    workflow.config["execution"] |= {"poll_sleep_duration": 0.05, "crashdump_dir": str(output)}
    workflow.run("MultiProc", {"n_procs": 2})


def through_interfaces(root):
    from dfnc_nipype.interfaces import AssignWindows, ClusterBatches, FitStates

    (output := fresh_output()).mkdir()
    os.chdir(output)
    files = sorted(Path(root).glob("*.npy"))
    summary = ClusterBatches(timeseries_files=files).run().outputs.summary_file
    states = FitStates(summary_files=summary, num_threads=2).run().outputs.centroids_file
    AssignWindows(timeseries_files=files, centroids_file=states).run()


def read_every_run(_):
    from dfnc_nipype import load_results

    for run in load_results(SCRATCH / "output").runs.values():
        assert len(run.windows()) == len(run.sequence)


def library():
    roots, rows = [simulated_cohort(n, 600, 40) for n in (12, 240, 2000)], {}
    for root in roots:
        costs = {
            "The command, with its report": command(root, "group", *as_flags(NPY)),
            "`--reports-only`": command(root, "group", "--reports-only", output=SCRATCH / "output"),
            "`load_results`, with every run's windows": call(read_every_run, root),
            "`init_states_wf`": call(through_states_workflow, root),
            "`ClusterBatches`, `FitStates` and `AssignWindows`, in one process": call(through_interfaces, root),
        }
        for name, cost in costs.items():
            rows.setdefault(name, []).append(f"{cost.seconds:.1f} s, {cost.gigabytes:.2f} GB")
    publish("library", ("Runs of 600 × 40", "12", "240", "2,000"), [(name, *cells) for name, cells in rows.items()])


def overheads():
    from dfnc_nipype import Settings
    from dfnc_nipype.engine.preflight import find_study

    rows = [("`--help`", min(measure(sys.executable, "-m", "dfnc_nipype", "--help").seconds for _ in range(3)))]
    tree = inputs.empty_fmriprep_tree(1000)
    for name, labels in (("the runs of 1,000 participants", ()), ("one participant among them", ("0007",))):
        seconds = min(
            timed(find_study, Settings(input_dir=tree, output_dir=SCRATCH / "output", participant_label=labels))[0]
            for _ in range(2)
        )
        rows.append((f"Finding {name}", seconds))
        rows.append(
            (
                "… as a whole `--dry-run`",
                command(tree, "participant", "--dry-run", *("--participant-label", *labels) * len(labels)).seconds,
            )
        )

    small, cache = simulated_cohort(12, 600, 40), SCRATCH / "numba"
    shutil.rmtree(cache, ignore_errors=True)
    first, second = (
        command(small, "group", *as_flags(NPY), environment=os.environ | {"NUMBA_CACHE_DIR": str(cache)}).seconds
        for _ in range(2)
    )
    rows.append(("Compiling, in the first call after installation", first - second))

    flags = ("--timeseries", "*.npy", "--tr", inputs.HCP_TR)
    log = SCRATCH / "stages.txt"
    whole = call(logging_stages, log, inputs.hcp_cohort(1000), fresh_output(), "group", *flags).seconds
    stages = sorted(
        (float(start), float(end), name) for name, start, end in map(str.split, log.read_text().splitlines())
    )
    idle = sum(
        max(start - max(end for _, end, _ in stages[:place]), 0) for place, (start, _, _) in enumerate(stages) if place
    )
    rows.append((f"Scheduling: time with no stage at work, in a 1,000-run study of {whole:.0f} s", idle))
    rows.append(
        ("The report, in that study", next(end - start for start, end, name in stages if name == "WriteReport"))
    )
    real, null = (
        command(inputs.hcp_cohort(300), "group", *flags, "--null", count, "--n-states", 4).seconds for count in (0, 9)
    )
    rows.append((f"Each surrogate cohort, where the real analysis takes {real:.1f} s", (null - real) / 10))
    publish("overheads", ("What", "Seconds"), [(name, f"{seconds:.2f}") for name, seconds in rows])


def logging_stages(log, *words):
    """The command, with a line for the start and the end of each stage's work."""
    import time

    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from dfnc_nipype.cli import main
    from dfnc_nipype.interfaces.base import Stage

    work = Stage._run_interface

    def logged(self, runtime):
        start = time.time()
        work(self, runtime)
        with open(log, "a") as stream:
            print(type(self).__name__, start, time.time(), file=stream)
        return runtime

    Stage._run_interface = logged
    Path(log).write_text("")
    sys.exit(main(words))
