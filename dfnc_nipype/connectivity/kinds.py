"""Each ``--connectivity``."""

from dfnc_nipype.connectivity.base import Connectivity
from dfnc_nipype.connectivity.windows import SlidingWindows

CONNECTIVITIES: dict[str, type[Connectivity]] = {"correlation": SlidingWindows}
