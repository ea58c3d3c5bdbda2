"""Signals and voxels with planted truth, for the example study, the tests and the benchmarks."""

import numpy as np


def state_loadings(n_states: int, n_regions: int, rng: np.random.Generator, n_networks: int = 3) -> np.ndarray:
    """States × regions × networks. In each state, each region follows or opposes one network."""
    networks = rng.integers(n_networks, size=(n_states, n_regions))
    signs = rng.choice([-1.0, 1.0], size=(n_states, n_regions, 1), p=[0.3, 0.7])
    return signs * np.eye(n_networks)[networks]


def state_sequence(n_volumes: int, dwell: float, preference: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each volume's state. Visits last about ``dwell`` volumes, longer in preferred states."""
    n_states = len(preference)
    states = np.empty(n_volumes, int)
    state, start = rng.choice(n_states, p=preference / preference.sum()), 0
    while start < n_volumes:
        length = max(1, round(dwell * preference[state] / preference.mean() * rng.uniform(0.7, 1.3)))
        states[start : start + length] = state
        start += length
        state = (state + int(rng.integers(1, max(n_states, 2)))) % n_states
    return states


def switching_signals(
    loadings: np.ndarray, states: np.ndarray, rng: np.random.Generator, coupling: float = 0.6
) -> np.ndarray:
    """Volumes × regions of unit variance. Regions of one network correlate by ``±coupling``."""
    _, n_regions, n_networks = loadings.shape
    shared = np.einsum("trn,tn->tr", loadings[states], rng.standard_normal((len(states), n_networks)))
    return np.sqrt(coupling) * shared + np.sqrt(1 - coupling) * rng.standard_normal((len(states), n_regions))


def split_label(coordinates: np.ndarray, n_parcels: int) -> np.ndarray:
    """Each voxel's parcel, from 0: slabs of equal size along the label's longest axis."""
    centred = coordinates - coordinates.mean(axis=0)
    position = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
    return np.argsort(np.argsort(position, kind="stable")) * n_parcels // len(position)
