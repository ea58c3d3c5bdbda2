"""One set of regions for all runs, when some runs lack some regions."""

import numpy as np

BAD_RUN_SHARE = 0.2
COMMON_LOSS_SHARE = 0.1


def settle_coverage(missing: np.ndarray) -> np.ndarray:
    """Which regions to keep, given a runs × regions table of what is missing.

    Regions that most runs lack go first. Then go the runs that lack over a fifth of the rest, so
    that they cannot strip the study. A region that over a tenth of the others lack, and more than
    one, goes next. The caller leaves out the runs that lack any of the others.
    """
    regions = missing.mean(axis=0) <= 0.5
    runs = missing[:, regions].sum(axis=1) <= max(BAD_RUN_SHARE * regions.sum(), 1)
    regions &= missing[runs].sum(axis=0) <= max(COMMON_LOSS_SHARE * runs.sum(), 1)
    return regions
