"""Train a re-identification model, with labels or without."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from roadsift.datasets.images import UNKNOWN, Images
from roadsift.datasets.reid import ReidData, read_reid
from roadsift.errors import UsageError
from roadsift.matching.linking import link_cameras
from roadsift.matching.whitening import damped, whitened
from roadsift.models import backbones
from roadsift.models.ever import ReidNetwork, ResidualGenerator
from roadsift.models.folder import Preprocessing
from roadsift.models.weights import pin
from roadsift.progress import Progress
from roadsift.training import runs
from roadsift.training.augment import augmented, erasure
from roadsift.training.loop import Batch, Stage, fit, seed_randomness
from roadsift.training.machine import Machine
from roadsift.training.pictures import Pictures, outputs
from roadsift.training.recipes import load_recipe
from roadsift.training.reid.default import default_features
from roadsift.training.reid.margins import trimmed, vehicle_boxes
from roadsift.training.reid.objective import ReidObjective, ResidualObjective
from roadsift.training.reid.recipes import RECIPES, ReidRecipe
from roadsift.training.reid.sampler import IdentitySampler

_WHITENING_VIEWS, _VIEWS_OF_ONE, _WHITENING_SHRINKAGE = 2560, 12, 3e-4


def train(
    data: Sequence[Path],
    out: Path,
    recipe: ReidRecipe | str | Path = "cpu",
    *,
    init: Path | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> dict[str, object]:
    """Train on one data set or several joined, and write a model folder. A rerun carries on where it stopped."""
    recipe = load_recipe(recipe, RECIPES)
    sets = [read_reid(Path(root)) for root in data]
    whole = sets[0]
    sets[0] = whole.scorable() if recipe.hold_out else whole
    held_out = None if sets[0] is whole else runs.digest(runs.summary_of(sets[0].test, whole.root))
    machine, out = Machine(device, recipe.precision, progress), Path(out)
    _check_size(Images.join([_by_track(one.train) for one in sets]), recipe, sets)
    for one in sets:
        for note in one.notes:
            machine.progress.note(note)
    pictures = Pictures(np.concatenate([one.train.paths for one in sets]))
    machine.once(lambda: pictures.check(machine.progress))
    seed_randomness(recipe.seed)
    network = _initial(recipe, init, machine)
    facts = [part for one in sets for part in runs.summary_of(one.train, one.root)]
    origin = runs.begin(out, "reid", recipe, facts, machine, init=init and pin(str(init)).revision, held_out=held_out)

    images = Images.join([_labelled(one, out / f"checkpoints/labels-{i}.npy", machine) for i, one in enumerate(sets)])
    _check_size(images, recipe, sets)
    boxes = None
    if recipe.remove_margins:
        boxes = runs.kept(out / "checkpoints/margins.npy", lambda: vehicle_boxes(pictures, machine), machine)
    crops = _Crops(pictures, images.identities, boxes, recipe)
    classes, generator = int(images.identities.max()) + 1, None
    seed_randomness(recipe.seed, 1)
    if recipe.excitation:
        generator = ResidualGenerator(recipe.residual_width)
        residual = ResidualObjective(generator, network.normalise)
        fit(
            Stage("residual", residual, crops.batch, crops.sampler.batches, recipe.residual_schedule),
            recipe,
            out,
            machine,
        )
    seed_randomness(recipe.seed, 2)
    objective = ReidObjective(network, generator, classes, recipe)
    fit(Stage("reid", objective, crops.batch, crops.sampler.batches, recipe.schedule), recipe, out, machine)
    if recipe.whitening_rank:
        _whiten(network, crops, machine)
    machine.once(lambda: network.save(out, origin))
    return {"model": str(out), "images": len(images), "identities": classes, "gem_power": network.power.item()}


class _Crops:
    def __init__(self, pictures: Pictures, labels: np.ndarray, boxes: np.ndarray | None, recipe: ReidRecipe) -> None:
        self._pictures, self.labels, self._boxes, self.recipe = pictures, labels, boxes, recipe
        self.sampler = IdentitySampler(labels, recipe.identities_per_batch, recipe.images_per_identity, recipe.seed)

    def view(self, number: int) -> np.ndarray:
        picture = self._pictures[number]
        picture = picture if self._boxes is None else trimmed(picture, self._boxes[number], at_random=True)
        return augmented(picture, self.recipe.size, self.recipe.augmentation)

    def batch(self, number: int) -> Batch:
        chosen = self.sampler[number]
        arrays = {
            "pixels": np.stack([self.view(one) for one in chosen.tolist()]),
            "stays": np.stack([erasure(self.recipe.size, self.recipe.augmentation) for _ in chosen]),
            "labels": self.labels[chosen],
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _initial(recipe: ReidRecipe, init: Path | None, machine: Machine) -> ReidNetwork:
    preprocessing = Preprocessing(recipe.size, *backbones.statistics(recipe.backbone), recipe.remove_margins)
    weights = backbones.pretrained(recipe.backbone, machine.progress) if recipe.pretrained and not init else None
    shape = recipe.backbone, recipe.stages, recipe.stripes, recipe.last_stride, recipe.whitening_rank
    network = ReidNetwork(preprocessing, *shape, weights=weights)
    if init:
        earlier = ReidNetwork.load(Path(init))
        try:
            network.backbone.load_state_dict(earlier.backbone.state_dict())
        except RuntimeError:
            built = f"backbone = '{earlier.arguments['backbone']}' and stages = {earlier.arguments['stages']}"
            raise UsageError(f"{init} does not fit the recipe. It needs {built}.") from None
        network.power = earlier.power
    blank = network.eval().normalise(network.example)
    try:
        with torch.no_grad(), network.excited(blank[:, :1], 1) if recipe.excitation else nullcontext():
            rows = min(one.shape[2] for one in network.backbone(blank))
    except (AssertionError, AttributeError, RuntimeError, ValueError) as error:
        advice = "Try another size, or excitation = false."
        raise UsageError(f"{recipe.backbone} cannot be trained with this recipe ({error}). {advice}") from error
    if rows < recipe.stripes:
        raise UsageError(f"At size {recipe.size} the last stage has {rows} rows, too few for {recipe.stripes} stripes.")
    return network


def _by_track(images: Images) -> Images:
    return replace(images, identities=images.tracks) if (images.identities == UNKNOWN).any() else images


def _check_size(images: Images, recipe: ReidRecipe, sets: Sequence[ReidData]) -> None:
    count = len(np.unique(images.identities))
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
    _, first, track = np.unique(images.tracks, return_index=True, return_inverse=True)

    def link() -> np.ndarray:
        features = default_features(Pictures(images.paths[first]), machine, machine.runner)
        return link_cameras(whitened(features, images.cameras[first]), images.cameras[first], data.together)

    vehicles = runs.kept(cache, link, machine)
    machine.progress.note(f"{len(first):,} tracks were linked into {vehicles.max() + 1:,} vehicles.")
    return replace(images, identities=vehicles[track])


def _whiten(network: ReidNetwork, crops: _Crops, machine: Machine) -> None:
    """Damp the directions in which views of one vehicle differ (Radenović et al. 2018)."""
    identities = min(int(crops.labels.max()) + 1, _WHITENING_VIEWS // _VIEWS_OF_ONE)
    chosen = IdentitySampler(crops.labels, identities, _VIEWS_OF_ONE, crops.recipe.seed)[0].tolist()
    views = []
    for place, number in enumerate(chosen):
        seed_randomness(crops.recipe.seed, place, 2)
        views.append(crops.view(number))
    (features,) = outputs(network, views.__getitem__, len(views), machine, lambda pixels: (network.unwhitened(pixels),))
    grouped = features.reshape(identities, _VIEWS_OF_ONE, -1)
    deviations = (grouped - grouped.mean(1, keepdims=True)).reshape(features.shape)
    directions, damping = damped(deviations, len(network.damping), _WHITENING_SHRINKAGE)
    network.centre[:] = torch.from_numpy(features.mean(0))
    network.directions[: len(damping)] = torch.from_numpy(directions)
    network.damping[: len(damping)] = torch.from_numpy(damping)
