"""How Numba kernels are compiled."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

# Reordered sums let loops vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


class Kernel:
    """A decorator. Compiles on first use, and caches beside the package or else in the user's cache folder.

    Numba is imported only then, as the levels below ``group`` never need it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        import numba

        # Numba must find its own objects under the names of the kernels that this one calls.
        scope = self._function.__globals__
        for name in self._function.__code__.co_names:
            if isinstance(callee := scope.get(name), Kernel):
                scope[name] = callee._compiled
        try:
            return numba.njit(cache=True, **_OPTIONS)(self._function)
        except RuntimeError:  # neither folder can be written
            return numba.njit(**_OPTIONS)(self._function)
