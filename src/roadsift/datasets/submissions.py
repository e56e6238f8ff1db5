"""Results in the form that the AI City Challenge takes."""

from pathlib import Path

import numpy as np

from roadsift.files import replacing

_LENGTH = 100


def write_submission(rankings: np.ndarray, out: Path) -> None:
    """Write track2.txt: for each query, its best gallery images, counted from 1. Padding of -1 is left out."""
    with replacing(out) as path, path.open("w", newline="\n") as file:
        file.writelines(" ".join(map(str, row[row >= 0] + 1)) + "\n" for row in rankings[:, :_LENGTH])
