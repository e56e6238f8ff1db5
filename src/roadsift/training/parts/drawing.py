"""Masks from a network's output, and pictures of them."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

# Steps of the golden ratio keep neighbouring labels, such as a left and a right door, far apart in hue.
_HUES = [colorsys.hsv_to_rgb(0.618034 * n % 1, (1, 1, 0.45)[n % 3], (1, 0.6, 1)[n % 3]) for n in range(254)]
PALETTE = np.rint(255 * np.array([(0, 0, 0), *_HUES, (1, 1, 1)])).astype(np.uint8)
_ENTRY_WIDTH, _ENTRY_HEIGHT = 170, 22


def mask_of(probabilities: np.ndarray, height: int, width: int) -> np.ndarray:
    """The likeliest class of each pixel at a size. One class is enlarged at a time, which spares memory."""
    best, mask = np.full((height, width), -np.inf, np.float32), np.zeros((height, width), np.uint8)
    for number, small in enumerate(probabilities):
        large = cv2.resize(small, (width, height), interpolation=cv2.INTER_LINEAR)
        mask[large > best] = number
        np.maximum(best, large, out=best)
    return mask


def painted(picture: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The picture with its parts coloured. The mask may have any size."""
    mask = cv2.resize(mask, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.where(mask[..., None] > 0, cv2.addWeighted(picture, 0.3, PALETTE[mask], 0.7, 0), picture)


def legend(labels: Sequence[str], width: int) -> np.ndarray:
    """Each part's colour and name."""
    across = max(width // _ENTRY_WIDTH, 1)
    sheet = Image.new("RGB", (width, _ENTRY_HEIGHT * -((1 - len(labels)) // across) + 12), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for place, name in enumerate(labels[1:]):
        left, top = 8 + place % across * _ENTRY_WIDTH, 8 + place // across * _ENTRY_HEIGHT
        draw.rectangle((left, top, left + 14, top + 14), tuple(PALETTE[place + 1].tolist()))
        draw.text((left + 20, top), " ".join(name.split())[:20], "black", font)
    return np.asarray(sheet)
