"""Take out of features what the gallery shows each camera to add, as the 2021 AI City winner (DMT) does."""

import numpy as np

from roadsift.matching.vectors import unit

_RIDGE = 0.18
# The mean of fewer images is their vehicles' look, and not their camera's.
_FEWEST = 5


def whiten_cameras(
    query: np.ndarray, query_cameras: np.ndarray, gallery: np.ndarray, gallery_cameras: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """New unit vectors for both sides. A camera with too few gallery images is corrected by the whole gallery."""
    features, cameras = np.concatenate([query, gallery]), np.concatenate([query_cameras, gallery_cameras])
    names, counts = np.unique(gallery_cameras, return_counts=True)
    common = names[counts >= _FEWEST]
    for camera in common:
        features[cameras == camera] = _whitened(features[cameras == camera], gallery[gallery_cameras == camera])
    if (rare := ~np.isin(cameras, common)).any():
        features[rare] = _whitened(features[rare], gallery)
    return features[: len(query)], features[len(query) :]


def _whitened(features: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """(X'X + n a I)^-1 (f - mean) at unit length, where X is the uncentred sample."""
    centred = features - sample.mean(0)
    ridge = len(sample) * _RIDGE * np.eye(min(sample.shape), dtype=np.float32)
    if len(sample) >= sample.shape[1]:
        return unit(centred @ np.linalg.inv(sample.T @ sample + ridge))
    # Woodbury's identity gives the same direction from the smaller matrix.
    return unit(centred - centred @ sample.T @ np.linalg.inv(sample @ sample.T + ridge) @ sample)
