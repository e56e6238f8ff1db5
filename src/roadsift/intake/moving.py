"""Store the motion of the tracks that lack it.

What is missing is read from the library itself, so a run that was interrupted is mended by the next.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from roadsift.store import rows
from roadsift.store.tables import Store
from roadsift.store.timeline import Timeline
from roadsift.tracks.nearby import nearby
from roadsift.tracks.path import KeyFrames
from roadsift.tracks.scene import Scene
from roadsift.tracks.sequences import motion_sequences

_SAMPLE = 1000
# A camera's scene is fitted again after any change while it has few tracks, then whenever they double, then never.
_FEW, _ENOUGH = 250, 4000
_A_COMMIT = 8192


def store_motion(store: Store, timeline: Timeline) -> None:
    """A file is described as a whole, because its tracks are each other's neighbours."""
    saved = {scene["key"]: scene for scene in store.read("scenes", None)}
    judged_by, (_, files) = timeline.scenes(), timeline.source_column("fingerprint")
    for (camera, width, height), slots in _views_of_the_road(timeline).items():
        key = f"{width}x{height} {camera}"
        fitted_to = saved[key]["tracks"] if key in saved else 0
        if len(slots) != fitted_to if fitted_to < _FEW else fitted_to < _ENOUGH and len(slots) >= 2 * fitted_to:
            sample = slots[np.argsort(timeline.stamps[slots])[:_SAMPLE]]
            values = Scene.fit(_read(timeline, sample)[1], (width, height)).vector().tolist()
            saved[key] = {"key": key, "tracks": len(slots), "values": values}
            store.put_scenes([saved[key]])
        scene, stamp = Scene.from_vector(saved[key]["values"]), rows.stamp(saved[key]["values"])
        stale = slots[np.isin(files[slots], files[slots[judged_by[slots] != stamp]])]
        for some in _whole_files(stale, files):
            tracks, paths = _read(timeline, some)
            edges = np.flatnonzero(np.diff(files[some], prepend=-1, append=-1))
            parts = map(slice, edges[:-1], edges[1:])
            store.put_motions(pa.concat_tables(_described(tracks[part], paths[part], scene, stamp) for part in parts))


def _views_of_the_road(timeline: Timeline) -> dict[tuple[str, int, int], np.ndarray]:
    """The tracks of videos, by the key of the camera and the size of the picture."""
    (kinds, files), slots = timeline.source_column("kind"), np.flatnonzero(timeline.stored)
    slots = slots[np.argsort(files[slots], kind="stable")]
    bounds = files[slots].searchsorted(np.arange(len(kinds) + 1))
    views = zip(*(timeline.source_column(name)[0].to_pylist() for name in ("camera", "width", "height")), strict=True)
    found = defaultdict(list)
    for view, kind, first, last in zip(views, kinds.to_pylist(), bounds[:-1], bounds[1:], strict=True):
        if kind == "video" and first < last:
            found[view].append(slots[first:last])
    return {view: np.concatenate(parts) for view, parts in found.items()}


def _whole_files(slots: np.ndarray, files: np.ndarray) -> Iterator[np.ndarray]:
    first = 0
    for last in (np.flatnonzero(np.diff(files[slots], append=-1)) + 1).tolist():
        if last - first >= _A_COMMIT or last == len(slots):
            yield slots[first:last]
            first = last


def _read(timeline: Timeline, slots: np.ndarray) -> tuple[pa.Table, list[KeyFrames]]:
    found, batches = zip(*timeline.fetch(slots, ["id", "source", "stamp", "path"]), strict=True)
    tracks = pa.Table.from_batches(batches).take(np.argsort(np.concatenate(found))[np.argsort(np.argsort(slots))])
    return tracks, [rows.path_of(row) for row in tracks.select(["path"]).to_pylist()]


def _described(tracks: pa.Table, paths: list[KeyFrames], scene: Scene, stamp: int) -> pa.Table:
    motions = scene.describe(paths, [path.times[0] for path in paths])
    in_lane = np.array(
        [[(one.index, one.strength) if one else (0, 0) for one in (m.ahead, m.behind)] for m in motions], float
    )
    near, closeness = nearby(paths)
    return rows.motion_table(
        tracks,
        stamp,
        values=np.array([motion.vector() for motion in motions]),
        links=tracks["stamp"].to_numpy()[np.hstack([in_lane[..., 0].astype(int), near])],
        strengths=np.hstack([in_lane[..., 1], closeness]).astype(np.float32),
        sequence=motion_sequences(paths, scene).astype(np.float16),
    )
