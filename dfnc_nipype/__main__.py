"""``python -m dfnc_nipype``."""

import sys

from dfnc_nipype.cli import main

if __name__ == "__main__":
    sys.exit(main())
