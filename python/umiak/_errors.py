"""The exceptions."""


class Error(Exception):
    """The base of Umiak's exceptions. Its message names the place and the cause."""

    operator: str | None = None
    """The type of the Paddle operator that failed, if one did."""
    operator_output: str | None = None
    """The name of that operator's first output."""
    input: str | None = None
    """The name of the input that is missing or does not suit the model."""


class ModelError(Error):
    """The model is damaged, inconsistent or past a limit."""


class UnsupportedError(Error):
    """The model is valid, but uses something that Umiak or the chosen back end lacks."""


class InputError(Error, ValueError):
    """An input tensor or an option does not suit the model."""


class UnavailableError(Error):
    """A library or device that the back end needs is missing."""


class BackendError(Error, RuntimeError):
    """A back end failed while building or running."""


class FileError(Error, OSError):
    """A file could not be read or written."""
