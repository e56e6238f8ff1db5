"""A picture of some queries and their best matches."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from roadsift.datasets.reid import ReidData
from roadsift.footage.pictures import read_picture
from roadsift.footage.saving import save_picture

_QUERIES, _MATCHES, _SIDE, _BORDER, _GAP = 10, 10, 96, 4, 4
_RIGHT, _WRONG, _NEUTRAL = "#0b8a3e", "#d9dce1", "#16181d"


def draw_rankings(data: ReidData, rankings: np.ndarray, out: Path) -> None:
    """A row for each of some evenly spaced queries. The query is framed in black, and a true match in green."""
    trial, cell = data.trials[0], _SIDE + 2 * _BORDER + _GAP
    shown = np.unique(np.linspace(0, len(rankings) - 1, _QUERIES).astype(int))
    sheet = Image.new("RGB", (cell * (_MATCHES + 1) + 5 * _GAP, cell * len(shown) + _GAP), "white")
    for row, place in enumerate(shown):
        query, best = trial.query[place], rankings[place, :_MATCHES]
        for column, image in enumerate([query, *trial.gallery[best[best >= 0]]]):
            right = data.scored and data.test.identities[image] == data.test.identities[query]
            tile = ImageOps.pad(
                Image.fromarray(read_picture(data.test.path(image)).pixels), (_SIDE, _SIDE), color="white"
            )
            tile = ImageOps.expand(tile, _BORDER, _NEUTRAL if not column else _RIGHT if right else _WRONG)
            sheet.paste(tile, (_GAP + column * cell + 4 * _GAP * bool(column), _GAP + row * cell))
    save_picture(sheet, out)
