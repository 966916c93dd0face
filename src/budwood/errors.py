"""Every refusal. The command line prints these as one message, with no traceback."""


class BudwoodError(Exception):
    """A request that cannot be met. The message names the cause.

    The model is unchanged, except that a stream keeps what it learned before the fault.
    """


class DataError(BudwoodError):
    """An image, folder, archive or table that cannot be used."""


class BackboneError(BudwoodError):
    """A backbone that is missing, unsupported or not the one the model was made with."""


class ModelError(BudwoodError):
    """A stored model that is missing, damaged or unfit for the request."""
