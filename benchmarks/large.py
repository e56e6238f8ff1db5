"""A library of any size from perturbed real tracks, and how quickly it is searched."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import Figure
from sentences import labelled

from roadsift import Library
from roadsift.matching.vectors import unit
from roadsift.store import rows
from roadsift.store.records import Camera
from roadsift.store.tables import Store
from roadsift.tracks.track import Observation, track_id

TRACKS = 100_000
_A_COMMIT = 8192
_NOISE = 0.3
"""As a share of how much real tracks differ."""


def build(seed: Library, path: Path, tracks: int, cameras: int = 50) -> Library:
    """Repeat the videos of `seed` on some cameras, one after another in time, until there are `tracks`.

    Paths, motion and the best view are the originals', and the files can be played. Embeddings are perturbed.
    """
    real, store, random = seed._store, Store(path, seed._store.models), np.random.default_rng(0)
    originals = sorted(real.observations(), key=lambda one: one.id)
    videos = [one for one in real.sources().values() if one.kind == "video"]
    of_video = {video.fingerprint: [one for one in originals if one.source == video.fingerprint] for video in videos}
    motions = {row["id"]: row for row in real.read("motions", None)}
    scenes = {scene["key"]: scene for scene in real.read("scenes", None)}
    noises = {name: _noise([getattr(one, name) for one in originals], random) for name in ("look", "texture")}
    sources, made, waiting = [], 0, []
    with store.writing():
        store.put_cameras([Camera(f"camera-{number}", f"camera-{number}") for number in range(cameras)])
        for number in count():
            video = videos[number % cameras % len(videos)]
            start = videos[0].start + timedelta(seconds=number // cameras * video.duration)
            content = hashlib.sha256(str(number).encode()).hexdigest()
            sources.append(replace(video, fingerprint=content, camera=f"camera-{number % cameras}", start=start))
            for place, one in enumerate(of_video[video.fingerprint][: tracks - made]):
                vectors = {name: unit(getattr(one, name) + noise()) for name, noise in noises.items()}
                copy = replace(one, id=track_id(content, 0, place), source=content, views=one.views[:1], **vectors)
                waiting.append((copy, motions[one.id]))
                made += 1
            if len(waiting) >= _A_COMMIT or made == tracks:
                _commit(store, waiting)
                waiting = []
            if made == tracks:
                break
        views = {source.camera: (source, videos[at % len(videos)]) for at, source in enumerate(sources[:cameras])}
        store.put_scenes(
            [
                scenes[f"{one.width}x{one.height} {video.camera}"]
                | {"key": f"{one.width}x{one.height} {camera}", "tracks": tracks}
                for camera, (one, video) in views.items()
            ]
        )
        store.put_sources(sources)
    return Library(path)


def _noise(real: Sequence[np.ndarray], random: np.random.Generator) -> Callable[[], np.ndarray]:
    """Half along the ways in which real tracks differ, and half in any direction."""
    deviations = np.array(real) - np.mean(real, axis=0)
    scattered = random.standard_normal((4096, deviations.shape[1]), np.float32) * deviations.std(0)
    return lambda: _NOISE * (deviations[random.integers(len(real))] + scattered[random.integers(len(scattered))])


def _commit(store: Store, copies: Sequence[tuple[Observation, rows.Row]]) -> None:
    store.put_tracks([copy for copy, _ in copies])
    stamps = {(copy.source, motion["of"]): rows.track_stamp(copy) for copy, motion in copies}
    motions = [
        motion
        | {"id": copy.id, "source": copy.source, "links": [stamps.get((copy.source, to), 0) for to in motion["links"]]}
        | dict.fromkeys(["of", "stamp"], stamps[copy.source, motion["of"]])
        for copy, motion in copies
    ]
    store.put_motions(pa.Table.from_pylist(motions, rows.MOTIONS))


def repeated_london(data: Path, scratch: Path) -> Library:
    seed = Library(scratch / "seed")
    for clip in sorted((data / "jamcam").glob("*.mp4")):
        seed.index(clip, camera=clip.stem)
    return build(seed, scratch / "large", TRACKS)


def speed(data: Path, scratch: Path, kept: Path) -> Iterator[Figure]:
    return speed_figures(repeated_london(data, scratch))


def speed_figures(library: Library, clock: Callable[[], float] = time.perf_counter) -> Iterator[Figure]:
    """Each query is new to the process. A first of each kind loads the models and the columns, and is not counted."""
    some = [hit.track for hit in library.search("a car", limit=21)]
    photos = [library.views(track)[0].pixels() for track in some]
    sentences = ["a taxi turns left", *(row["sentence"] for row in labelled("development"))]
    region = {"camera": some[0].camera, "region": [100, 100, 200, 200], "motion": "straight"}
    marks = {"right": some[:10], "wrong": some[10:]}
    kinds = {
        "A sentence": [{"text": sentence} for sentence in sentences],
        "A sentence again, with 21 marks": [{"text": sentence, **marks} for sentence in sentences[:21]],
        "A sentence again, with a region": [{"text": sentence, **region} for sentence in sentences[:21]],
        "`like`": [{"like": track} for track in some],
        "`photo`, a crop": [{"photo": photo, "box": [0, 0, *photo.shape[1::-1]]} for photo in photos],
    }
    for kind, queries in kinds.items():
        times = []
        for query in queries:
            began = clock()
            library.search(**query)
            times.append(1000 * (clock() - began))
        beside = f"median {np.median(times[1:]):.0f}; the first took {times[0]:.0f}"
        yield Figure(f"{kind}: ms at the 95th percentile", np.percentile(times[1:], 95), at_most=150, beside=beside)
