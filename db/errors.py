"""The exception for an installation that cannot be used as it is set up."""


class SetupError(RuntimeError):
    """Says what is wrong with the settings, database, broker or store, and what to do."""
