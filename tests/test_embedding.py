import copy
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import nipype
import numpy as np
import pytest
from nipype.interfaces.utility import IdentityInterface, Merge
from nipype.pipeline import engine as pe

from dfnc_nipype import Settings
from dfnc_nipype.cli import make_settings
from dfnc_nipype.engine import locks
from dfnc_nipype.workflows import init_dfnc_wf
from tests.conftest import ROOT
from tests.studies import SPACE, contents, only, read, state_accuracy
from tests.test_execution import wait_until

HOST = runpy.run_path(str(ROOT / "workflows/fmriprep_host.py"))


def subject_wf(person, files):
    """A subject's workflow as fMRIPrep nests it, whose nodes hand on finished files; and its one run's workflow."""
    subject, run, iterator = (pe.Workflow(name) for name in (f"sub_{person}_wf", "bold_task_rest_wf", "iterator_wf"))
    spaces = pe.Node(Merge(1), "spacesource", iterables=("in1", [SPACE]))
    iterator.add_nodes([spaces])
    for field, port in HOST["PORTS"].items():
        inner, node, output = port.split(".")
        source = pe.Node(IdentityInterface([output, "space"], mandatory_inputs=False), node)
        setattr(source.inputs, output, files[field])
        (nested := pe.Workflow(inner)).add_nodes([source])
        run.add_nodes([nested])
    subject.connect(iterator, "spacesource.out", run, "bold_std_wf.outputnode.space")
    return subject, run


@pytest.mark.parametrize(
    ("plugin", "arguments"), [("Linear", {}), ("MultiProc", {"n_procs": 2, "mp_context": "spawn"})]
)
def test_the_graph_runs_inside_a_host_like_fmriprep(bold, tmp_path, out, plugin, arguments):
    nested, before = [], copy.deepcopy(nipype.config._sections)
    for person in range(1, 5):
        paths = {
            "bold_files": bold.path(person),
            "mask_files": bold.path(person, "desc-brain_mask.nii.gz"),
            "confounds_files": bold.confounds(person),
        }
        files = {
            field: str(shutil.copy(path, tmp_path / f"{field}{person}{''.join(path.suffixes)}"))
            for field, path in paths.items()
        }
        nested.append(subject_wf(person, files | {"skip_vols": person}))
    host, (subjects, runs) = pe.Workflow("fmriprep_wf", base_dir=tmp_path / "work"), zip(*nested, strict=True)
    host.add_nodes(subjects)
    host.config["execution"] |= {"poll_sleep_duration": 0.05, "crashdump_dir": str(tmp_path)}
    names = [f"/raw/sub-0{person}_task-rest_bold.nii.gz" for person in range(1, 5)]
    HOST["attach_dfnc"](host, runs, names, [2.0] * 4, Settings(output_dir=out, atlas=bold.atlas))
    host.run(plugin, arguments)
    assert state_accuracy(out, bold.states) > 0.85
    assert read(out / "group/metrics.tsv")["n_censored"].tolist() == [1, 2, 3, 4]
    assert nipype.config._sections == before
    if plugin == "Linear":  # Nipype's cache alone would not bring a deleted output back
        only(out, "sub-02/func/*_states.tsv").unlink()
        host.run(plugin)
        assert only(out, "sub-02/func/*_states.tsv").exists()


def test_the_graph_is_drawn_without_knowing_the_cohort(tmp_path):
    drawn = init_dfnc_wf(settings=Settings(output_dir=tmp_path, null=5, contrast="x")).write_graph(
        str(tmp_path / "graph.dot"), format="dot"
    )
    assert 10 < Path(drawn).read_text().count("label=") < 50


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [("two-step-paper", "refine", False), ("hdbscan-paper", "per_person", True), ("slurm-site", "plugin", "SLURM")],
)
def test_the_settings_files_are_read(name, setting, value):
    given = {"output_dir": "out"} | ({"template": "maps.nii"} if "two" in name else {})
    assert getattr(make_settings(given, str(ROOT / f"workflows/{name}.yml")), setting) == value


def test_the_boutiques_descriptor_is_current_and_valid():
    path = ROOT / "interfaces/dfnc-nipype.json"
    assert json.loads(path.read_text()) == runpy.run_path(str(ROOT / "interfaces/make_descriptor.py"))["descriptor"]()
    assert (
        subprocess.check_output([Path(sys.executable).with_name("bosh"), "validate", path], text=True).strip() == "OK"
    )


def test_a_model_of_format_1_is_applied_as_the_command_applies_it(dfnc, signals, tmp_path, out):
    signals.runs[0][80] += 30
    np.save(signals.root / "sub-01.npy", signals.runs[0])
    model = ROOT / "tests/data/format-1"
    dfnc(signals.root, tmp_path / "command", "group", *signals.flags, "--model", model)
    settings = Settings(input_dir=signals.root, output_dir=out, timeseries="*.npy", tr=2, model=model)
    workflow = init_dfnc_wf(settings=settings)
    workflow.base_dir = tmp_path / "work"
    workflow.run("Linear")
    assert read(out / "group/metrics.tsv")["n_censored"].sum() == 0
    assert contents(out / "group") == contents(tmp_path / "command/group")


def test_a_graph_that_its_host_stopped_gives_up_its_turn(signals, tmp_path, out, monkeypatch):
    def interrupted(node, run=pe.Node.run, **options):
        if node.name == "assemble_cohort":
            held.extend(out.glob(".receipts/locks/output/*"))
            raise KeyboardInterrupt
        return run(node, **options)

    monkeypatch.setattr(pe.Node, "run", interrupted)
    monkeypatch.setattr(locks, "_HEARTBEAT_SECONDS", 0.01)
    workflow, held = (
        init_dfnc_wf(settings=Settings(input_dir=signals.root, output_dir=out, timeseries="*.npy", tr=2)),
        [],
    )
    workflow.base_dir = tmp_path / "work"
    with pytest.raises(KeyboardInterrupt):
        workflow.run("Linear")
    assert len(held) == 1
    wait_until(lambda: not held[0].exists())
