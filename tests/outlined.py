"""Drawn cars, seen from the front, with their parts in COCO's format."""

import json

import numpy as np
from PIL import Image

NAMES = ["_background_", "body", "left_light", "right_light", "never seen"]


def box(left, top, right, bottom):
    return [[left, top, right, top, right, bottom, left, bottom]]


def outlined(file, folder, count, seed=0, names=NAMES):
    """A blue body, a red light on the picture's left and another on its right."""
    rng, images, annotations = np.random.default_rng(seed), [], []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        x, y = rng.integers(0, 12, 2).tolist()
        pixels = rng.integers(100, 140, (48, 64, 3), np.uint8)
        boxes = {2: (x, y, x + 50, y + 34), 3: (x + 36, y + 8, x + 50, y + 24), 4: (x, y + 8, x + 14, y + 24)}
        for category, (left, top, right, bottom) in boxes.items():
            pixels[top:bottom, left:right] = (20, 40, 200) if category == 2 else (240, 30, 30)
            outline = box(left, top, right, bottom)
            annotations.insert(0, {"image_id": number, "category_id": category, "segmentation": outline})
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=95)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 64, "height": 48})
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return file


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))
