"""The command as a process of its own: ``dfnc-nipype``, or ``python -m dfnc_nipype``."""

import gc
import sys

from dfnc_nipype.cli import main


def run() -> int:
    # Searching the imports for garbage, as they load and again at exit, would take a quarter of a second.
    gc.set_threshold(50_000)
    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(run())
