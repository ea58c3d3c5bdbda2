"""The jobs of the group level, for a cohort of any size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dfnc_nipype.connectivity.cohort import Member
from dfnc_nipype.connectivity.frames import thinning
from dfnc_nipype.engine.batches import split_work
from dfnc_nipype.engine.jobs import FramesJob, Outline, by_person
from dfnc_nipype.engine.memory import StatesMemory
from dfnc_nipype.io.model import Sampling
from dfnc_nipype.settings import Settings, chosen_connectivity, chosen_state_model
from dfnc_nipype.states.step_one import StepOne

_SECONDS_PER_RUN, _SECONDS_PER_SEARCH = 0.001, 0.1
_VALUES_PER_SECOND = 3e8  # frames × features, roughly
_MAX_JOB_OUTPUT = 2.5e8  # bytes


@dataclass(frozen=True)
class GroupPlan:
    batches: list[FramesJob]  # of step 1
    fit: FramesJob
    runs: list[FramesJob]  # that go over each run once
    surrogates: list[FramesJob]


def plan_group(whole: FramesJob, runs: list[Member], settings: Settings) -> GroupPlan:
    """``whole`` is a job that names the cohort's file, and holds no runs."""
    values, step_one, outline = settings.resolved(), settings.options(StepOne), whole.outline
    connectivity, model = chosen_connectivity(values), chosen_state_model(values)
    n_features, people = connectivity.features.count(len(outline.columns)), by_person(runs)
    batches = step_one.batches(outline.n_people)
    members = [[run for person in batch for run in people[person]] for batch in batches]
    memory = StatesMemory(members, n_features, connectivity.step, outline.budget, step_one, model, settings)

    def cost(some: Sequence[Member]) -> float:
        return _SECONDS_PER_RUN * len(some) + sum(run.n_frames for run in some) * n_features / _VALUES_PER_SECOND

    batch_jobs = split_work(range(len(batches)), list(map(cost, members)), memory.summary_bytes / _MAX_JOB_OUTPUT)
    run_jobs = split_work(runs, [cost([run]) for run in runs], memory.result_bytes / _MAX_JOB_OUTPUT)
    cohorts = range(settings.null + 1)
    surrogate_jobs = split_work(cohorts, [_SECONDS_PER_SEARCH + cost(runs)] * len(cohorts))

    part, on_runs = replace(whole, cohort_file=None), memory.on_runs(len(run_jobs))
    by_run = [replace(part, runs=some, mem_gb=on_runs) for some in run_jobs]
    if settings.model:
        return GroupPlan([], replace(whole, mem_gb=on_runs), by_run, [])
    by_batch, by_surrogate = [], []
    if model.step_one:
        mem_gb = memory.on_batches(len(batch_jobs))
        for numbers in batch_jobs:
            own = [run for number in numbers for run in members[number]]
            by_batch.append(replace(part, runs=own, batches=[(n, batches[n]) for n in numbers], mem_gb=mem_gb))
    fit = replace(whole, mem_gb=memory.fit(len(batch_jobs)))
    if settings.null:
        mem_gb = memory.surrogates(len(batch_jobs))
        by_surrogate = [replace(whole, surrogates=some, mem_gb=mem_gb) for some in surrogate_jobs]
    return GroupPlan(by_batch, fit, by_run, by_surrogate)


def describe_sampling(runs: list[Member], outline: Outline, step: float) -> Sampling:
    budget, trs = outline.budget, {run.tr for run in runs}
    return Sampling(
        is_sampled=not budget.exhaustive,
        n_sampled=min(outline.n_frames, budget.max_rows),
        is_thinned=not budget.exhaustive and any(thinning(tr, step) > 1 for tr in trs),
        step=max(thinning(tr, step) * tr for tr in trs),
        batch_stride=budget.batch_stride,
    )
