"""Every refusal. The command line prints these as one message, with no traceback."""

from collections.abc import Collection


class BudwoodError(Exception):
    """A request that cannot be met. The message names the cause.

    The model is unchanged, except that a stream keeps what it learned before the fault.
    """


class DataError(BudwoodError):
    """An image, folder, archive or table that cannot be used."""


class RefusedImagesError(DataError):
    """The images of these hashes cannot be learned as they are labelled. The others could be."""

    def __init__(self, message: str, digests: Collection[bytes] = ()) -> None:
        super().__init__(message)
        self.digests = set(digests)


class LossError(RefusedImagesError):
    """A lesson that would lose much of what the model knows, which `force` allows."""


class OutOfReachError(BudwoodError):
    """A cluster's worker cannot read the data as the driver does. The driver then reads it."""


class BackboneError(BudwoodError):
    """A backbone that is missing, unsupported or not the one the model was made with."""


class ModelError(BudwoodError):
    """A stored model that is missing, damaged or unfit for the request."""
