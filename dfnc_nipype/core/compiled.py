"""How Numba kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Reordered sums let loops vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache beside the package or else in the user's cache folder."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither folder can be written
        return numba.njit(**_OPTIONS)(function)
