"""Recognise pictures that carry no colour."""

import cv2
import numpy as np

_FRINGE = 0.6
_FLAT = 1.3
"""Levels of chroma that compression alone accounts for."""


def is_colourless(crop: np.ndarray, scene: np.ndarray) -> bool:
    """Whether a view is infrared or grey. A grey car in a coloured scene is not; a logo does not count."""
    return _chroma(crop, 0.99) <= _FLAT and _chroma(scene, 0.95) <= _FLAT


def sample_of(picture: np.ndarray) -> np.ndarray:
    """As much of a picture as is needed to judge it."""
    return cv2.resize(picture, (32, 32), interpolation=cv2.INTER_NEAREST)


def _chroma(picture: np.ndarray, quantile: float) -> float:
    """The colour that is left once a tint, which only follows brightness, is taken away."""
    values = cv2.cvtColor(sample_of(picture), cv2.COLOR_RGB2YCrCb).reshape(-1, 3).astype(np.float32)
    # Chroma is stored coarser than brightness, so the magenta cast of some infrared cameras leaves fringes.
    fringe = _FRINGE * max(values[:, 1:].mean(0).min() - 128, 0)
    values -= values.mean(0)
    brightness, chroma = values[:, :1], values[:, 1:]
    tint = brightness @ (brightness.T @ chroma) / max((brightness**2).sum(), 1)
    return float(np.sort(np.abs(chroma - tint).max(1))[int(quantile * len(values))] - fringe)
