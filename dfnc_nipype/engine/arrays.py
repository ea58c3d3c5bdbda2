"""Arrays that jobs leave for one another in the work folder."""

import os
from collections.abc import Callable, Iterable

import numpy as np

from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.workspace import Workspace
from dfnc_nipype.io.files import write_array


def array_path(workspace: Workspace, name: str, field: str) -> str:
    return os.path.join(workspace.work, name, f"{field}.npy")


def store_arrays(
    workspace: Workspace, kind: str, key: str, make: Callable[[], Iterable[tuple[str, np.ndarray]]]
) -> str:
    """Keep named arrays in the work folder, unless they are there. Returns their name."""
    name = f"{kind}/{key}"

    def write(receipt: Receipt) -> bool:
        for field, values in make():
            write_array(receipt.claim(f"{name}/{field}.npy"), values)
        return True

    workspace.cache(name).obtain(key, write)
    return name
