"""Drawn vehicles with exact key points, in VeRi's key-point layout, for want of real images with such labels."""

import cv2
import numpy as np

# Forward, left and up, in the order of the 20 key points.
POINTS = np.array(
    [
        *((1.3, 0.9, 0.2), (-1.3, 0.9, 0.2), (1.3, -0.9, 0.2), (-1.3, -0.9, 0.2)),
        *((2, -0.7, 0.3), (2, 0.7, 0.3), (2, -0.65, 0.75), (2, 0.65, 0.75), (2, 0, 0.8), (2, 0, 0.4)),
        *((0.8, 1, 1.1), (0.8, -1, 1.1), (0.5, -0.7, 1.6), (0.5, 0.7, 1.6), (-1.3, 0.7, 1.6), (-1.3, -0.7, 1.6)),
        *((-2, 0.65, 0.75), (-2, -0.65, 0.75), (-2, 0, 0.8), (-2, 0, 0.4)),
    ]
)
# The way that each faces, and its colour.
FACING = np.array([(0, 1)] * 2 + [(0, -1)] * 2 + [(1, 0)] * 6 + [(0, 1), (0, -1)] + [(0, 0)] * 4 + [(-1, 0)] * 4)
PAINT = [(15, 15, 15)] * 4 + [(60, 200, 250)] * 2 + [(255, 255, 255)] * 2 + [(170, 170, 170), (230, 230, 230)]
PAINT += [(40, 40, 40)] * 2 + [None] * 4 + [(20, 20, 230)] * 2 + [(170, 170, 170), (0, 210, 230)]
# Where the camera stands for each orientation, in degrees from the front towards the left.
BEARINGS = [0, 180, 90, 45, 135, 270, 315, 225]


def drawn_vehicles(root, train, test):
    rng = np.random.default_rng(0)
    for part, count in (("train", train), ("test", test)):
        (root / f"image_{part}").mkdir(parents=True, exist_ok=True)
        lines = []
        for number in range(count):
            picture, points = _vehicle(np.radians(BEARINGS[number % 8] + rng.uniform(-15, 15)), rng)
            cv2.imwrite(str(root / (name := f"image_{part}/{part}{number}.jpg")), picture)
            lines.append(f"VeRi/{name} {' '.join(map(str, points.ravel()))} {number % 8}\n")
        (root / f"keypoint_{part}.txt").write_text("".join(lines))
    return root


def _vehicle(bearing, rng):
    towards, tilt = np.array([np.cos(bearing), np.sin(bearing)]), rng.uniform(0.2, 0.5)
    axes = np.array([[-towards[1], towards[0], 0], [*towards * np.sin(tilt), -np.cos(tilt)]])
    scale, middle = rng.uniform(17, 23), rng.uniform(-6, 6, 2) + np.array([64, 64])

    def project(places):
        return np.rint(np.asarray(places) @ axes.T * scale + middle).astype(np.int32)

    def block(back, front, half, bottom, top, colour):
        corners = [(x, y, z) for x in (back, front) for y in (half, -half) for z in (bottom, top)]
        cv2.fillConvexPoly(picture, cv2.convexHull(project(corners)), colour.tolist())

    picture, paint = rng.integers(90, 130, (112, 128, 3), np.uint8), rng.integers(30, 230, 3)
    block(-2, 2, 0.9, 0.2, 1, paint)
    block(-1.3, 0.5, 0.7, 1, 1.6, paint // 3)
    block(-1.3, 0.5, 0.7, 1.6, 1.6, paint)
    points, visible = project(POINTS), FACING @ towards > -0.05
    for number in np.flatnonzero(visible):
        if PAINT[number]:
            cv2.circle(picture, points[number].tolist(), 7 if number < 4 else 3, PAINT[number], -1)
    return picture, np.where(visible[:, None], points, -1)
