"""Other programs' text, made safe to show."""


def printable(text: str) -> str:
    """Line breaks and escape sequences are spelt out, so that they stay text on a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
