"""Finding the wanted columns among a file's own."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError, unknown
from .columns import folded

MOST_TITLE_LINES = 50


@dataclass(frozen=True)
class Wanted:
    """The columns to read. `optional` ones may be absent, and those in `text` are labels, never numbers.

    A statistics package's value labels replace the codes of the columns in `labelled`, and of any column
    that `words` lists one of the labels for.
    """

    names: Sequence[str]
    optional: Sequence[str] = ()
    text: Sequence[str] = ()
    labelled: Sequence[str] = ()
    words: tuple[str, Sequence[object]] = ("", ())

    def held_by(self, header: Sequence[str]) -> int:
        return len({folded(name) for name in (*self.names, *self.optional)} & {folded(cell) for cell in header})

    def places(self, header: Sequence[str]) -> dict[str, int]:
        """Each name's position, whatever its letter case and spacing."""
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for index, cell in enumerate(header):
            exact.setdefault(cell.strip(), []).append(index)
            loose.setdefault(folded(cell), []).append(index)
        places = {}
        for name in dict.fromkeys([*self.names, *self.optional]):
            found = exact.get(name) or loose.get(folded(name), [])
            if len(found) > 1:
                raise InputError(f"Column {name!r} appears more than once. Give each column its own name.")
            if found:
                places[name] = found[0]
            elif name not in self.optional:
                raise unknown("column", name, header)
        return places
