"""The errors that users are meant to read."""


class InputError(ValueError):
    """A fault in the input or the settings. The message names the cause and the way out."""


class NotFetchedError(InputError):
    """A file's name is there and its content is not, as in a DataLad dataset."""


class StaleSignalsError(NotFetchedError):
    """A run's signals in OUTPUT are out of date, and its input is not there to renew them."""


class ExecutionError(RuntimeError):
    """Work that was started did not finish, for a reason other than the input."""
