"""Give a library another identity model, working from its stored views."""

import io
import shutil
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from roadsift.inference.embedder import start_texture
from roadsift.inference.runner import Runner, load_runner
from roadsift.models.choice import DEFAULT_MODELS
from roadsift.models.folder import CONFIG, WEIGHTS, read_config
from roadsift.models.weights import pin
from roadsift.progress import Advance, Progress
from roadsift.store.manifest import kept_model
from roadsift.store.tables import Store
from roadsift.tracks.track import Observation

_AHEAD = 128


def use_identity(store: Store, folder: Path, tracks: int, device: str, progress: Progress) -> bool:
    """Returns whether the library had to change."""
    trained = folder.is_dir() or str(folder).lower() != "default"
    if trained:
        read_config(folder, "reid")
    model = kept_model(store.folder, pin(str(folder)).revision) if trained else DEFAULT_MODELS.identity
    if model == store.models.identity:
        return False
    if trained:
        Path(model.name).mkdir(parents=True, exist_ok=True)
        for name in (CONFIG, WEIGHTS):
            shutil.copyfile(folder / name, Path(model.name, name))
    runner = load_runner("identity", model, device, progress)
    with progress.task("Re-embedding tracks", tracks, "pictures") as advance:
        store.switch(replace(store.models, identity=model), _reembedded(store.observations(), runner, advance))
    return True


def _reembedded(observations: Iterator[Observation], runner: Runner, advance: Advance) -> Iterator[Observation]:
    while some := list(islice(observations, _AHEAD)):
        views = ([np.array(Image.open(io.BytesIO(view.jpeg))) for view in one.views] for one in some)
        for one, texture in zip(some, [start_texture(runner, pictures) for pictures in views], strict=True):
            yield replace(one, texture=texture())
            advance(1)
