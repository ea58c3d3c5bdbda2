"""Progress on the terminal: a bar, or in a log file a line for each stage."""

import sys
from typing import Any

from tqdm import tqdm


class _Bar(tqdm):
    monitor_interval = 0  # a monitoring thread would be forked with the workers


class Progress:
    def __init__(self, n_nodes: int = 1, silent: bool = True) -> None:
        layout = "{desc:28} {percentage:3.0f}%|{bar:30}| {elapsed}"
        self._bar = _Bar(total=1, bar_format=layout, disable=silent or None, leave=False)
        self._n_nodes, self._n_started, self._silent = n_nodes, 0, silent
        self._shown: set[str] = set()

    def show(self, share: float, node: Any) -> None:
        """``share`` of the work is done, and ``node``, if any, is running."""
        activity = node and getattr(node.interface, "activity", None)
        if not self._bar.disable:
            self._bar.n, self._bar.desc = share, activity or self._bar.desc
            self._bar.refresh()
        elif activity and activity not in self._shown and not self._silent:
            print(f"{share:4.0%} {activity}", file=sys.stderr)
            self._shown.add(activity)

    def __call__(self, node: Any, status: str) -> None:
        """The ``status_callback`` for Nipype's own plugins."""
        if status == "start":
            self.show(min(self._n_started / self._n_nodes, 1), node)
            self._n_started += 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Progress, ()  # Nipype pickles the plugin's arguments with each MapNode

    def close(self) -> None:
        self._bar.close()
