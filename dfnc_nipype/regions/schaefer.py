"""Schaefer's atlases, which nilearn downloads and keeps. Nothing else in the package uses the network."""

import os
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import can_make, write_bytes
from dfnc_nipype.io.images import read_maps
from dfnc_nipype.io.label_tables import read_labels

_FOLDER = "schaefer_2018"
_NETWORKS, _MILLIMETRES = 7, 2
_MAX_SECONDS = 30.0  # the files are small, and a firewall may give no answer at all


def schaefer_files(n_parcels: int) -> tuple[Path, Path]:
    """The image and its table in nilearn's cache. They are downloaded only if none of its folders has both."""
    from nilearn.datasets.utils import get_data_dirs  # slow to import

    start = f"Schaefer2018_{n_parcels}Parcels_{_NETWORKS}Networks_order"
    image, table = f"{start}_FSLMNI152_{_MILLIMETRES}mm.nii.gz", f"{start}.txt"
    folders = [Path(os.path.abspath(root), _FOLDER) for root in get_data_dirs() if root]
    for folder in folders:
        if os.path.isfile(folder / image) and os.path.isfile(folder / table):
            return folder / image, folder / table
    # As nilearn would: the first that exists, else the first that can be made.
    folder = min(folders, key=lambda one: (not can_make(one), not os.path.isdir(one)))
    try:
        contents = _download(n_parcels, image, table)
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            with suppress(FileNotFoundError):
                if (folder / name).read_bytes() == content:  # another job was quicker
                    continue
            write_bytes(folder / name, content)
    except (OSError, ValueError) as error:
        call = f"fetch_atlas_schaefer_2018({n_parcels}, {_NETWORKS}, {_MILLIMETRES}, data_dir='.')"
        raise InputError(
            f"--atlas schaefer{n_parcels}: is not in nilearn's cache, and could not be downloaded into it"
            f" ({' '.join(str(error).split())}). On a machine that is online, run"
            f' python -c "from nilearn import datasets; datasets.{call}" and copy {image} and {table} from'
            f" {_FOLDER} there into {folder}. NILEARN_DATA chooses another cache."
        ) from None
    return folder / image, folder / table


def _download(n_parcels: int, image: str, table: str) -> dict[str, bytes]:
    """In a folder of its own: jobs that fetch into the cache at once would share nilearn's partial files."""
    from nilearn import datasets

    outcome: Future[dict[str, bytes]] = Future()

    def fetch() -> dict[str, bytes]:
        with TemporaryDirectory() as root:
            datasets.fetch_atlas_schaefer_2018(
                n_rois=n_parcels, yeo_networks=_NETWORKS, resolution_mm=_MILLIMETRES, data_dir=root, verbose=0
            )
            try:
                read_maps(Path(root, _FOLDER, image))
                read_labels(Path(root, _FOLDER, table))
            except InputError:
                raise OSError("what came is not the atlas") from None
            return {name: Path(root, _FOLDER, name).read_bytes() for name in (table, image)}

    def work() -> None:
        try:
            outcome.set_result(fetch())
        except Exception as error:
            outcome.set_exception(OSError(error))

    thread = threading.Thread(target=work, daemon=True)  # which, unlike a pool's, does not hold up the exit
    thread.start()
    thread.join(_MAX_SECONDS)
    if not outcome.done():
        raise OSError(f"no answer in {_MAX_SECONDS:g} s")
    return outcome.result()
