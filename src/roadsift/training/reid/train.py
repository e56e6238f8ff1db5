"""Train a re-identification model, with labels or without."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from roadsift.datasets.images import UNKNOWN, Images
from roadsift.datasets.reid import ReidData, read_reid
from roadsift.errors import UsageError
from roadsift.matching.linking import link_cameras
from roadsift.matching.whitening import damped, whitened
from roadsift.models.folder import CONFIG, read_config
from roadsift.models.identifying import IdentifyingNetwork
from roadsift.progress import Progress
from roadsift.training import runs
from roadsift.training.augment import augmented, chance, erasure
from roadsift.training.loop import Batch, fit, seed_randomness
from roadsift.training.machine import Machine
from roadsift.training.pictures import Pictures, outputs
from roadsift.training.recipes import load_recipe
from roadsift.training.reid.default import default_features
from roadsift.training.reid.margins import trimmed, vehicle_boxes
from roadsift.training.reid.methods import Ever, TransReid
from roadsift.training.reid.recipes import RECIPES, VIT_RECIPES, Either, TransReidRecipe
from roadsift.training.reid.sampler import IdentitySampler
from roadsift.training.reid.sides import home_of, views_of
from roadsift.training.tuning import share_of

_WHITENING_VIEWS, _VIEWS_OF_ONE, _WHITENING_SHRINKAGE = 2560, 12, 3e-4


def train(
    data: Sequence[Path],
    out: Path,
    recipe: Either | str | Path = "cpu",
    *,
    init: str | Path | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> dict[str, object]:
    """Train on one data set or several joined, and write a model folder. A rerun carries on where it stopped.

    If `init` names a ViT encoder, the recipes' plain names mean TransReID's, and otherwise EVER's.
    """
    recipe = load_recipe(recipe, {**RECIPES, **VIT_RECIPES} if init and not _is_ever(init) else RECIPES)
    sets = [read_reid(Path(root)) for root in data]
    whole = sets[0]
    sets[0] = whole.scorable() if recipe.hold_out else whole
    about = {"held_out": None if sets[0] is whole else runs.digest(runs.summary_of(sets[0].test, whole.root))}
    machine, out = Machine(device, recipe.precision, progress), Path(out)
    listed = Images.join([_by_track(one.train) for one in sets])
    _check_size(listed.identities, recipe, sets)
    for one in sets:
        for note in one.notes:
            machine.progress.note(note)
    pictures = Pictures(listed.paths)
    rows = machine.once(lambda: pictures.readable(machine.progress))
    sides, share = np.full((len(listed), 2), UNKNOWN), 1.0
    seed_randomness(recipe.seed)
    method: Ever | TransReid
    if isinstance(recipe, TransReidRecipe):
        sides, share = np.c_[listed.cameras, np.hstack([views_of(one.train, one) for one in sets])], recipe.share
        method, about["home"] = TransReid(recipe, init, sides, machine.progress), home_of(sets[0])
    else:
        method = Ever(recipe, init, machine.progress)
    unreadable = np.delete(listed.paths, rows)
    readable = [replace(one, train=one.train[~np.isin(one.train.paths, unreadable)]) for one in sets]
    facts = [part for one in readable for part in runs.summary_of(one.train, one.root)]
    origin = runs.begin(out, "reid", recipe, facts, machine, init=method.revision, **about)

    labelled = [_labelled(one, out / f"checkpoints/labels-{i}.npy", machine) for i, one in enumerate(readable)]
    identities = Images.join(labelled).identities
    kept = np.isin(identities, share_of(np.zeros(identities.max() + 1), share, recipe.seed))
    rows, labels = rows[kept], np.unique(identities[kept], return_inverse=True)[1]
    _check_size(labels, recipe, sets)
    if len(rows) < len(pictures):
        pictures = Pictures(listed.paths[rows])
    boxes = None
    if recipe.remove_margins:
        boxes = runs.kept(out / "checkpoints/margins.npy", lambda: vehicle_boxes(pictures, machine), machine)
    network, classes = method.network, int(labels.max()) + 1
    crops = _Crops(pictures, labels, sides[rows], boxes, recipe, network.preprocessing.size)
    seed_randomness(recipe.seed, 1)
    for stage in method.stages(crops.batch, crops.sampler.batches, classes):
        fit(stage, recipe, out, machine)
    if recipe.whitening_rank:
        _whiten(network, crops, machine)
    machine.once(lambda: network.save(out, origin))
    counts = {"images": len(rows), "skipped": len(unreadable), "identities": classes}
    return {"model": str(out), **counts, **method.learnt()}


class _Crops:
    def __init__(
        self,
        pictures: Pictures,
        labels: np.ndarray,
        sides: np.ndarray,
        boxes: np.ndarray | None,
        recipe: Either,
        size: int,
    ) -> None:
        self._pictures, self.labels, self._sides, self._boxes = pictures, labels, sides, boxes
        self.recipe, self._size = recipe, size
        self.sampler = IdentitySampler(labels, recipe.identities_per_batch, recipe.images_per_identity, recipe.seed)

    def view(self, number: int) -> np.ndarray:
        picture = self._pictures[number]
        picture = picture if self._boxes is None else trimmed(picture, self._boxes[number], at_random=True)
        return augmented(picture, self._size, self.recipe.augmentation)

    def sides(self, numbers: np.ndarray) -> np.ndarray:
        dropout = self.recipe.side_dropout if isinstance(self.recipe, TransReidRecipe) else 0
        return np.where([[chance(dropout)] for _ in numbers], UNKNOWN, self._sides[numbers])

    def batch(self, number: int) -> Batch:
        chosen = self.sampler[number]
        arrays = {
            "pixels": np.stack([self.view(one) for one in chosen.tolist()]),
            "stays": np.stack([erasure(self._size, self.recipe.augmentation) for _ in chosen]),
            "labels": self.labels[chosen],
            "sides": self.sides(chosen),
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _is_ever(init: str | Path) -> bool:
    folder = Path(init).expanduser()
    return (folder / CONFIG).exists() and "encoder" not in read_config(folder).network


def _by_track(images: Images) -> Images:
    return replace(images, identities=images.tracks) if (images.identities == UNKNOWN).any() else images


def _check_size(identities: np.ndarray, recipe: Either, sets: Sequence[ReidData]) -> None:
    count = len(np.unique(identities))
    if count < recipe.identities_per_batch:
        raise UsageError(
            f"{', '.join(str(one.root) for one in sets)} is too small for this recipe: it has {count} identities to "
            f"train on, and a batch takes {recipe.identities_per_batch}. Add data, or lower identities_per_batch."
        )


def _labelled(data: ReidData, cache: Path, machine: Machine) -> Images:
    """Without labels, a track's views are one vehicle, and the default embedding links tracks across cameras."""
    images = data.train
    if (images.identities != UNKNOWN).all() or len(np.unique(images.cameras)) == 1:
        return _by_track(images)
    tracks, first, track = np.unique(images.tracks, return_index=True, return_inverse=True)
    together = np.searchsorted(tracks, data.together[np.isin(data.together, tracks).all(1)])

    def link() -> np.ndarray:
        features = default_features(Pictures(images.paths[first]), machine, machine.runner)
        return link_cameras(whitened(features, images.cameras[first]), images.cameras[first], together)

    vehicles = runs.kept(cache, link, machine)
    machine.progress.note(f"{len(first):,} tracks were linked into {vehicles.max() + 1:,} vehicles.")
    return replace(images, identities=vehicles[track])


def _whiten(network: IdentifyingNetwork, crops: _Crops, machine: Machine) -> None:
    """Damp the directions in which views of one vehicle differ (Radenović et al. 2018)."""
    identities = min(int(crops.labels.max()) + 1, _WHITENING_VIEWS // _VIEWS_OF_ONE)
    chosen = IdentitySampler(crops.labels, identities, _VIEWS_OF_ONE, crops.recipe.seed)[0]
    views = []
    for place, number in enumerate(chosen.tolist()):
        seed_randomness(crops.recipe.seed, place, 2)
        views.append(crops.view(number))
    (features,) = outputs(
        network,
        views.__getitem__,
        len(views),
        machine,
        lambda *inputs: (network.unwhitened(*inputs),),
        crops.sides(chosen),
    )
    grouped = features.reshape(identities, _VIEWS_OF_ONE, -1)
    deviations = (grouped - grouped.mean(1, keepdims=True)).reshape(features.shape)
    directions, damping = damped(deviations, len(network.damping), _WHITENING_SHRINKAGE)
    network.centre[:] = torch.from_numpy(features.mean(0))
    network.directions[: len(damping)] = torch.from_numpy(directions)
    network.damping[: len(damping)] = torch.from_numpy(damping)
