"""A place in a stream of text, from which one whole entry can always be seen."""

from collections.abc import Iterator

LONGEST_ENTRY = 2**20


class Cursor:
    """`text[at:]` is what has not been read, and `line` is the number of the line there.

    Only `fill` drops what has been read, so a parser that fails can go back to where it began.
    """

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._fill_at = -1
        self.text, self.at, self.line = "", 0, 1

    def fill(self) -> bool:
        """Whether anything is left. Afterwards LONGEST_ENTRY characters are in view, or else the end is."""
        if self.at > self._fill_at:
            parts = [self.text[self.at :]]
            size = len(parts[0])
            while size < 2 * LONGEST_ENTRY and (piece := next(self._pieces, None)) is not None:
                # Web pages give no-break spaces, and files that were joined keep their byte order marks.
                parts.append(piece.replace("\xa0", " ").replace("\ufeff", ""))
                size += len(parts[-1])
            self.text, self.at = "".join(parts), 0
            self._fill_at = size - LONGEST_ENTRY if size >= 2 * LONGEST_ENTRY else size
        return self.at < len(self.text)

    def take_line(self) -> str:
        """With its line break. A longer line than LONGEST_ENTRY comes in pieces."""
        text, at = self.text, self.at
        if end := text.find("\n", at, at + LONGEST_ENTRY) + 1:
            self.line += 1
        self.at = end = end or min(len(text), at + LONGEST_ENTRY)
        return text[at:end]

    def take(self, end: int) -> str:
        taken, self.at = self.text[self.at : end], end
        self.line += taken.count("\n")
        return taken
