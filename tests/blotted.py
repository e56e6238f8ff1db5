"""Pictures of a few blurred colours, for pre-training."""

import numpy as np
from PIL import Image


def pictures(folder, count=12, suffix="png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        blocks = np.random.default_rng([number, *folder.name.encode()]).integers(0, 256, (3, 4, 3), np.uint8)
        Image.fromarray(blocks).resize((48, 40), Image.BILINEAR).save(folder / f"{number}.{suffix}")
    return folder
