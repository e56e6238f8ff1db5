"""Give a library a trained model, or take them all away, working from its stored views."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from roadsift.errors import UsageError
from roadsift.inference.embedder import start_texture
from roadsift.inference.runner import Runner, load_runner
from roadsift.intake.labelling import store_labels, unlabelled
from roadsift.models.choice import DEFAULT_MODELS, ROLES, ModelRef, Models
from roadsift.models.folder import CONFIG, WEIGHTS, read_config
from roadsift.models.weights import pin
from roadsift.progress import Advance, Progress
from roadsift.store.manifest import kept_model
from roadsift.store.tables import Store
from roadsift.store.timeline import Timeline
from roadsift.tracks.track import Observation

_AHEAD = 128


@dataclass(frozen=True)
class UseReport:
    task: str
    """The model's task, or "default"."""
    changed: bool
    tracks: int = 0
    """How many were embedded again, or labelled."""
    labels: tuple[str, ...] = ()
    """Those that the model can give."""


def use_model(store: Store, timeline: Timeline, folder: Path, device: str, progress: Progress) -> UseReport:
    """The manifest is written last, so until then the library works as before."""
    before = store.models
    if not folder.is_dir() and str(folder).lower() == "default":
        models = replace(before, **{role: getattr(DEFAULT_MODELS, role) for role in ROLES.values()})
        store.drop_unused()
        return UseReport("default", models != before, _switch(store, timeline, models, device, progress))
    config = read_config(folder, *ROLES)
    if config.task == "retrieval":
        from roadsift.inference.retrieval import TunedModel

        TunedModel(folder).check(before.embedder)
    model = kept_model(store.folder, pin(str(folder)).revision)
    models, labelled = replace(before, **{ROLES[config.task]: model}), 0
    store.drop_unused(but=model)
    if models != before:
        _copy(folder, model)
    try:
        if model in models.labellers:
            runner, slots = load_runner("labels", model, device, progress), unlabelled(timeline, model)
            store_labels(store, timeline, slots, model, runner, progress)
            labelled = len(slots)
        tracks = labelled + _switch(store, timeline, models, device, progress)
    except UsageError:
        store.drop_unused()  # a model that does not work
        raise
    return UseReport(config.task, models != before, tracks, tuple(config.network.get("labels", ())))


def _copy(folder: Path, model: ModelRef) -> None:
    Path(model.name).mkdir(parents=True, exist_ok=True)
    for name in (CONFIG, WEIGHTS):
        shutil.copyfile(folder / name, Path(model.name, name))


def _switch(store: Store, timeline: Timeline, models: Models, device: str, progress: Progress) -> int:
    """Returns the number of tracks that had to be embedded again."""
    if models.identity == store.models.identity:
        if models != store.models:
            store.switch(models)
        return 0
    runner, count = load_runner("identity", models.identity, device, progress), int(timeline.stored.sum())
    with progress.task("Re-embedding tracks", count, "pictures") as advance:
        store.switch(models, _reembedded(store.observations(), runner, advance))
    return count


def _reembedded(observations: Iterator[Observation], runner: Runner, advance: Advance) -> Iterator[Observation]:
    while some := list(islice(observations, _AHEAD)):
        textures = [start_texture(runner, [view.pixels() for view in one.views]) for one in some]
        for one, texture in zip(some, textures, strict=True):
            yield replace(one, texture=texture())
            advance(1)
