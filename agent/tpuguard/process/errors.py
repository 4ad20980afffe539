"""The errors that a command reports in one line."""


class SetupError(Exception):
    """The command cannot start. The message names the cause and the way out."""


class UnreachableError(Exception):
    """The call was right, but what it needs does not answer. The message names the cause and the way out."""
