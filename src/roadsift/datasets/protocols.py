"""A re-identification data set, and how its images divide into queries and a gallery."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from roadsift.datasets.images import UNKNOWN, Images
from roadsift.errors import UsageError

_HELD_OUT_SHARE = 0.2
# Fewer than this on either side, and there is nothing to tell apart.
_FEWEST = 2


class Trial(NamedTuple):
    """Indices into the test images."""

    query: np.ndarray
    gallery: np.ndarray
    """In the official order, which submissions number."""


@dataclass(frozen=True, eq=False)
class ReidData:
    root: Path
    layout: str
    train: Images
    test: Images = field(default_factory=Images.of)
    trials: list[Trial] = field(default_factory=list)
    """Scores are averaged over these. There are none if there is no test part."""
    junk: bool = False
    """Whether gallery images with the query's identity and camera are dropped."""
    top: int | None = None
    """The rank at which the protocol's mAP stops counting."""
    notes: list[str] = field(default_factory=list)
    together: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """(pairs, 2): tracks of `train` that were seen at one time in one source, and so are different vehicles."""

    @property
    def scored(self) -> bool:
        """Whether there are queries whose identities are known."""
        return bool(self.trials) and bool((self.test.identities != UNKNOWN).all())

    @property
    def can_hold_out(self) -> bool:
        return len(_seen_twice(self.train)) >= 2 * _FEWEST

    def scorable(self) -> Self:
        """With identities held out, if it has no test answers of its own and can spare some."""
        return self.held_out() if not self.scored and self.can_hold_out else self

    def held_out(self) -> Self:
        """The same data, with a fifth of the training identities set aside as its test part."""
        if not self.can_hold_out:
            raise UsageError(
                f"{self.root} is too small to hold out a test part: "
                f"that takes {2 * _FEWEST} labelled identities with two images each."
            )
        candidates = _seen_twice(self.train)
        count = max(_FEWEST, round(_HELD_OUT_SHARE * len(candidates)))
        aside = np.isin(self.train.identities, np.random.default_rng(0).permutation(candidates)[:count])
        note = f"{count:,} training identities are held out for scoring, so scores are not comparable with others."
        return replace(self, train=self.train[~aside], notes=[*self.notes, note]).tested_within(self.train[aside])

    def tested_on(self, query: Images, gallery: Images, junk: bool) -> Self:
        """With the queries and the gallery that the data set prescribes. It may have neither."""
        if bool(query) != bool(gallery):
            raise UsageError(f"{self.root} has {len(query):,} queries and {len(gallery):,} gallery images. Give both.")
        trial = Trial(np.arange(len(query)), len(query) + np.arange(len(gallery)))
        return replace(self, test=query.followed_by(gallery), trials=[trial] if query else [], junk=junk)

    def tested_within(self, test: Images) -> Self:
        """With queries drawn from `test`, and all its other images as the gallery."""
        if not len(_seen_twice(test)):
            raise UsageError(f"{self.root} has no test identity with two images, so no query would have a match.")
        rng = np.random.default_rng(0)
        sightings = np.unique(np.c_[test.identities, test.cameras], axis=0, return_inverse=True)[1]
        # One query from each camera that can spare an image, else one for the identity.
        spare = one_of_each(sightings, rng)
        spare = spare[np.bincount(sightings) > 1]
        others = one_of_each(test.identities, rng)
        others = others[np.isin(test.identities[others], np.setdiff1d(_seen_twice(test), test.identities[spare]))]
        asked = np.union1d(spare, others)
        trial = Trial(asked, np.setdiff1d(np.arange(len(test)), asked))
        query, gallery = test[trial.query], test[trial.gallery]
        junk = cameras_cross(query.identities, query.cameras, gallery.identities, gallery.cameras)
        return replace(self, test=test, trials=[trial], junk=junk)


def one_of_each(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random index for each distinct label, in the labels' order."""
    order = rng.permutation(len(labels))
    return order[np.unique(labels[order], return_index=True)[1]]


def cameras_cross(
    query_ids: np.ndarray, query_cameras: np.ndarray, gallery_ids: np.ndarray, gallery_cameras: np.ndarray
) -> bool:
    """Whether the junk rule can apply: every camera is known, and some match is from another one."""
    identities, cameras = np.r_[query_ids, gallery_ids], np.r_[query_cameras, gallery_cameras]
    shared = np.intersect1d(query_ids, gallery_ids)
    sightings = np.unique(np.c_[identities, cameras][np.isin(identities, shared)], axis=0)
    return UNKNOWN not in cameras and len(sightings) > len(shared)


def _seen_twice(images: Images) -> np.ndarray:
    identities, counts = np.unique(images.identities, return_counts=True)
    return identities[(counts > 1) & (identities != UNKNOWN)]
