"""Errors whose message names the cause and the next step."""


class SpladeError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(SpladeError, ValueError):
    """A file, record, query or option cannot be used."""


class ModelError(SpladeError):
    """A checkpoint cannot be used."""


class ModelUnavailableError(ModelError):
    """A checkpoint is neither on disk nor to be had from the hub."""


class MissingExtraError(SpladeError):
    """An optional dependency is not installed."""


class TrainingError(SpladeError):
    """A training run cannot end in a usable model."""


class IndexStateError(SpladeError):
    """The index is not in a state that allows the operation."""


class IndexGoneError(IndexStateError):
    """The index was deleted or replaced while a job wrote to it."""


class UnmappedVectorsError(IndexStateError):
    """The index got vectors before it had their mapping."""


class WriteBlockedError(IndexStateError):
    """The index takes no writes."""


class ClusterError(SpladeError):
    """The cluster refused a request or could not be reached."""

    def __init__(self, message: str, status: int | None = None, kind: str = "", *, transient: bool = False):
        super().__init__(message)
        self.status = status
        self.kind = kind
        self.transient = transient
