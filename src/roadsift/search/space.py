"""A library's whitening. It is derived from the raw embeddings, kept beside them, and redone as the library grows."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from zipfile import BadZipFile

import numpy as np

from roadsift.files import replacing
from roadsift.matching.whitening import SAMPLE, Whitening, camera_means, camera_sums, joined
from roadsift.store import rows
from roadsift.store.records import WHITENING
from roadsift.store.timeline import Timeline

_DRIFT = 0.25
"""In a large library, the share by which its tracks, or a camera's, may change before they are gone through again."""


@dataclass(frozen=True, eq=False)
class IdentitySpace:
    whitening: Whitening
    made_from: int
    """A stamp of the model, and of the tracks too if they are few."""
    size: int
    """The library's tracks when the directions were found."""
    cameras: np.ndarray
    sums: np.ndarray
    counts: np.ndarray

    @cached_property
    def keys(self) -> np.ndarray:
        """A stamp of all that decides how each camera's tracks are whitened."""
        return np.array([rows.stamp(mean, self.whitening.damping) for mean in self.whitening.means])

    @cached_property
    def damped_means(self) -> tuple[np.ndarray, np.ndarray]:
        """Once, and twice."""
        once = self.whitening.damp(self.whitening.means)
        return once, self.whitening.damp(once)


def identity_space(timeline: Timeline, held: IdentitySpace | None = None) -> IdentitySpace:
    """Of a library with tracks. `held` is the last that this process had."""
    cameras = timeline.camera_numbers[timeline.present]
    counts = np.bincount(cameras, minlength=len(timeline.cameras))
    few = np.sort(timeline.stamps[timeline.present] + cameras) if len(cameras) <= SAMPLE else None
    made_from = rows.stamp(timeline.models.identity.revision, timeline.versions["forgettings"], few)

    def stale_cameras(space: IdentitySpace | None) -> np.ndarray | None:
        """None if all of it is stale."""
        if space is None or space.made_from != made_from or _drifted(space.size, len(cameras)):
            return None
        known = dict(zip(space.cameras.tolist(), space.counts, strict=True))
        return _drifted(np.array([known.get(name, -1) for name in timeline.cameras]), counts)

    for candidate in (lambda: held, lambda: _saved(timeline)):
        stale = stale_cameras(space := candidate())
        if space and stale is not None and not stale.any() and space.cameras.tolist() == timeline.cameras:
            return space
    space = _fit(timeline, made_from) if space is None or stale is None else _with_cameras(space, timeline, stale)
    # A library on a read-only disk can still be searched.
    with suppress(OSError), replacing(timeline.folder / WHITENING) as path:
        arrays = {name: getattr(space, name) for name in ("made_from", "size", "cameras", "sums", "counts")}
        np.savez(path, **arrays, **vars(space.whitening))
    return space


def _drifted(then: np.ndarray | int, now: np.ndarray | int) -> np.ndarray:
    return np.abs(now - then) > _DRIFT * then


def _saved(timeline: Timeline) -> IdentitySpace | None:
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(timeline.folder / WHITENING) as saved:
        whitening = Whitening(saved["means"], saved["directions"], saved["damping"])
        numbers = int(saved["made_from"]), int(saved["size"])
        return IdentitySpace(whitening, *numbers, saved["cameras"], saved["sums"], saved["counts"])
    return None


def _fit(timeline: Timeline, made_from: int) -> IdentitySpace:
    slots = np.flatnonzero(timeline.present)
    sums, counts, sample, cameras = _gone_through(timeline, slots, timeline.sample(SAMPLE))
    whitening = Whitening.fit(sums, counts, np.vstack(sample), np.hstack(cameras))
    return IdentitySpace(whitening, made_from, len(slots), np.array(timeline.cameras), sums, counts)


def _with_cameras(space: IdentitySpace, timeline: Timeline, stale: np.ndarray) -> IdentitySpace:
    """New means for some cameras. All else stays, and so does what was derived from it."""
    places = {name: place for place, name in enumerate(space.cameras.tolist())}
    earlier = [places.get(name, 0) for name in timeline.cameras]
    slots = np.flatnonzero(timeline.present & stale[timeline.camera_numbers])
    sums, counts, _, _ = _gone_through(timeline, slots, slots[:0])
    sums, counts = np.where(stale[:, None], sums, space.sums[earlier]), np.where(stale, counts, space.counts[earlier])
    means = np.where(stale[:, None], camera_means(sums, counts), space.whitening.means[earlier])
    whitening = replace(space.whitening, means=means)
    return replace(space, whitening=whitening, cameras=np.array(timeline.cameras), sums=sums, counts=counts)


def _gone_through(
    timeline: Timeline, slots: np.ndarray, sampled: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """Each camera's sum and count of features over some slots, and the features and cameras of a sample of them."""
    sums, counts, sample, cameras = np.zeros(1), np.zeros(1, int), [], []
    for some, batch in timeline.fetch(slots, ["look", "texture"]):
        features, kept = joined(rows.matrix(batch["look"]), rows.matrix(batch["texture"])), np.isin(some, sampled)
        more, seen = camera_sums(features, timeline.camera_numbers[some], len(timeline.cameras))
        sums, counts = sums + more, counts + seen
        sample.append(features[kept])
        cameras.append(timeline.camera_numbers[some[kept]])
    return sums, counts, sample, cameras
