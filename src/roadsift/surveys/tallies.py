"""The cells of a count as the rows of a table, with a column for each class."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from roadsift.surveys.counts import ALL, Cell
from roadsift.tracks.labels import TYPES


@dataclass(frozen=True)
class Tally:
    cells: list[Cell]
    """Those of one camera, interval, line and direction."""
    figures: list[int] | None
    """For each class, and then their total. None where there is no footage."""


def tallies(cells: Sequence[Cell]) -> tuple[list[str], list[Tally]]:
    """The classes, the user's own first, and the rows."""
    named = dict.fromkeys(cell.type for cell in cells if cell.type != ALL or cell.tracks)
    kinds, groups = sorted(named, key=lambda kind: TYPES.index(kind) if kind in TYPES else -1), defaultdict(list)
    for cell in cells:
        groups[cell.camera, cell.start.timestamp(), cell.line, cell.direction].append(cell)
    rows = []
    for group in groups.values():
        found = {cell.type: len(cell.tracks) for cell in group}
        figures = [*(found.get(kind, 0) for kind in kinds), sum(found.values())]
        rows.append(Tally(group, figures if any(cell.count is not None for cell in group) else None))
    return kinds, rows
