"""Why work cannot be done."""


class InputError(ValueError):
    """Says what is wrong with an input and what to do about it.

    A job stores it as a problem. Its texts reach logs, so those about an image or a mask name neither a path nor a
    patient.
    """

    def __init__(self, code: str, reason: str, remedy: str) -> None:
        super().__init__(code, reason, remedy)
        self.code = code
        self.reason = reason
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.reason} {self.remedy}"


class TransientError(RuntimeError):
    """A fault of the moment or of this node, not of the input. Its text is safe to store and to log."""


class GivingWay(Exception):
    """A job has saved its state, and asks to go on later."""


class JobFailed(Exception):
    """Shows an attempt as failed in Flower. Its text names no path and no patient."""
