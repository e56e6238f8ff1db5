"""Small data sets of tracks and sentences."""

import json

import numpy as np
from PIL import Image

PAINTS = {"red": (210, 30, 30), "blue": (30, 40, 210), "green": (30, 190, 50), "white": (240, 240, 240)}


def listed(camera, numbers, boxes, sentences=None):
    frames = [f"./train/S01/{camera}/img1/{number:06}.jpg" for number in numbers]
    return {"frames": frames, "boxes": boxes} | ({"nl": sentences} if sentences else {})


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG")  # exact, whatever the name says


def write_files(root, **files):
    root.mkdir(parents=True, exist_ok=True)
    for name, entries in files.items():
        (root / f"{name.replace('_', '-')}.json").write_text(json.dumps(entries))
    return root


def there_and_back(root, camera, seed):
    """Two tracks with the very same crops and boxes, in opposite orders."""
    random = np.random.default_rng(seed)
    paint, top = random.integers(256, size=3), int(random.integers(5, 25))
    boxes = [[left + int(random.integers(3)), top, 14, 10] for left in range(4, 76, 12)]
    for step, (left, _, width, height) in enumerate(boxes):
        picture = np.full((48, 96, 3), 90, np.uint8)
        picture[top : top + height, left : left + width] = (paint + random.normal(0, 20, 3)).clip(0, 255)
        for number in (step + 1, 12 - step):
            save(root / f"train/S01/{camera}/img1/{number:06}.jpg", picture)
    return {
        f"{camera}-there": listed(camera, range(1, 7), boxes, ["a car goes from left to right"]),
        f"{camera}-back": listed(camera, range(7, 13), boxes[::-1], ["a car goes from right to left"]),
    }


def painted(root, count=10, paints=PAINTS):
    """A folder for each paint."""
    random = np.random.default_rng(0)
    for name, paint in paints.items():
        for number in range(count):
            save(root / f"{name}_car/{number}.png", random.normal(paint, 25, (12, 16, 3)).clip(0, 255).astype(np.uint8))
    return root
