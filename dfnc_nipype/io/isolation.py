"""Running a parser that a damaged file can crash, as it can SciPy's for MATLAB files, and HDF5."""

import faulthandler
import os
import pickle
import signal
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def isolated(read: Callable[[], Result]) -> Result:
    """What ``read`` returns or raises, in a forked process. A crash there is a ``ValueError`` here."""
    receiving, sending = os.pipe()
    if not (child := os.fork()):
        try:
            faulthandler.disable()
            try:
                outcome = pickle.dumps((read(), None))
            except Exception as error:
                outcome = pickle.dumps((None, error))
            with open(sending, "wb") as stream:
                stream.write(outcome)
        finally:
            os._exit(0)
    os.close(sending)
    with open(receiving, "rb") as stream:
        outcome = stream.read()
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == -signal.SIGKILL:
        raise MemoryError("The process that read a file was killed.")
    if status or not outcome:
        raise ValueError("its reader crashed")
    result, failure = pickle.loads(outcome)
    if failure:
        raise failure
    return result
