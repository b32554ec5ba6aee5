"""The exceptions for an installation that cannot be used as it is set up."""


class SetupError(RuntimeError):
    """Says what is wrong with the settings, database, broker or store, and what to do."""


class NodeError(SetupError):
    """This node cannot work for now, whatever the job. Its text names no path, and so is safe to store and to log."""
