"""The errors that a command reports in one line."""

from tpuguard.process.text import printable


class SetupError(Exception):
    """The command cannot start. The message names the cause and the way out."""


class UnreachableError(Exception):
    """The call was right, but what it needs does not answer. The message names the cause and the way out."""


def error_line(problem: object) -> str:
    return f"Error: {printable(str(problem))}"
