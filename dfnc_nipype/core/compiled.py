"""How Numba kernels are compiled."""

from collections.abc import Callable
from functools import cached_property
from typing import Any


class Kernel:
    """A decorator. Compiles on first use, and caches beside the package or else in the user's cache folder.

    Numba is imported only then, as the levels below ``group`` never need it.
    """

    liberties = frozenset({"contract", "nsz"})  # NaN and infinity keep their meaning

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
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": set(self.liberties)}
        try:
            return numba.njit(cache=True, **options)(self._function)
        except RuntimeError:  # neither folder can be written
            return numba.njit(**options)(self._function)


class SummingKernel(Kernel):
    """May reorder a sum, which lets its loop vectorise.

    Longer expressions must not be reordered, or their last bit can differ between new code and cached code.
    """

    liberties = Kernel.liberties | {"reassoc"}
