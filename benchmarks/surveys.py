"""Journeys and counts: accuracy on the real data, and time and memory at 100,000 tracks."""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import score_counts
from harness import HERE, Figure, python
from retrieval import index_unnamed
from score_tracks import load
from traffic import START, journeys_of, judged, perturbed, sighted, simulate, whitening_of

from roadsift import Library
from roadsift.surveys.counts import count_tracks
from roadsift.surveys.gates import Line
from roadsift.surveys.journeys import Journeys, find_journeys
from roadsift.surveys.sightings import Sightings
from roadsift.surveys.stored import feature_reader
from roadsift.surveys.travel import legs
from roadsift.tracks.path import KeyFrames
from roadsift.tracks.track import Track

WRONG_CLOCKS = {2: 4020.0, 5: -300.0}
LINES = [Line(0, y, 352, y) for y in score_counts.LINES]
_FEWEST_TRIPS = 20


def journeys(data: Path, scratch: Path, kept: Path) -> Iterator[Figure]:
    library, vehicle = crop_library(data, scratch / "test", range(181, 331), range(231, 381))
    sightings, timeline = Sightings.of(tracks := library.tracks()), library._timeline()
    found = find_journeys(sightings, feature_reader(timeline), library._identity_space().whitening).journeys
    owners = {track.id: vehicle[track.source] for track in tracks}
    right = [owners[one.tracks[0]] == owners[one.tracks[1]] for one in found]
    beside = f"mean confidence {np.mean([one.confidence for one in found]):.3f}"
    yield Figure("Journeys without times: precision", np.mean(right), 0.90, beside=beside)
    yield Figure("Journeys without times: recall", sum(right) / 100, 0.80)

    first, second = real_features(data, scratch / "all", range(181, 381))
    confidence, right, _ = drawn_sets(first, second, [(100, 0), (100, 10), (120, 40), (130, 90), (200, 200)])
    yield Figure("Journeys: calibration error", calibration_error(confidence, right), at_most=0.05)

    traffic = simulate(1500, 3, WRONG_CLOCKS)
    found = journeys_of(traffic.sightings, perturbed(first, second, traffic))
    confidence, right, recall = judged(found, traffic.vehicles)
    beside = f"recall {recall:.3f}, mean confidence {confidence.mean():.3f}"
    yield Figure("Six cameras, two wrong clocks: share of journeys right", right.mean(), beside=beside)
    yield Figure("Six cameras: worst error of a median travel time", worst_travel_error(found, traffic), at_most=0.05)


def journeys_at_scale(data: Path, scratch: Path, kept: Path) -> Iterator[Figure]:
    np.save(features := scratch / "features.npy", real_features(data, scratch / "all", range(181, 381)))
    for times in ("with", "without"):
        run = python(HERE / "surveys.py", features, times)
        seconds, beside = json.loads(run.output)
        yield Figure(f"Journeys over 100,000 tracks {times} times: seconds", seconds, at_most=60, beside=beside)
        yield Figure(f"Journeys over 100,000 tracks {times} times: peak memory, GB", run.gigabytes, at_most=2)


def counts(data: Path, scratch: Path, kept: Path) -> Iterator[Figure]:
    library = Library(scratch / "london")
    library.index([data / "jamcam"], camera=r"\.0(\d+)\.mp4", timezone="Europe/London")
    files = library.export_mot(scratch / "mot")
    yield Figure("Counting error", score_counts.score(data / "jamcam", scratch / "mot")["error"], at_most=0.10)
    yield Figure("Crossings on which `count` and the scorer differ", disagreements(library, files), at_most=0)

    paths, start = [track.path for track in library.tracks()], datetime.fromtimestamp(START, UTC)
    many = [
        _track(number, start + timedelta(seconds=6 * number), paths[number % len(paths)]) for number in range(10**5)
    ]
    began = time.perf_counter()
    count_tracks(many, LINES, camera="A", zone="Europe/London", covered=[(start, many[-1].end)])
    yield Figure("Counting 100,000 tracks over five lines: seconds", time.perf_counter() - began, at_most=3)


def disagreements(library: Library, files: dict[Path, Path]) -> int:
    """Between `count` and the scorer, on a library with a video for each camera and the MOT file of each."""
    wrong = 0
    for camera in library.cameras():
        tracks, ours = library.tracks(camera=camera.name), Counter()
        for line in LINES:
            for cell in count_tracks(tracks, [line], camera=camera.name, zone=camera.zone, covered=camera.covered):
                ours[line.y1, cell.direction == "down"] += cell.count
        theirs = score_counts.crossings(load(files[tracks[0].source]))
        wrong += (ours - theirs).total() + (theirs - ours).total()
    return wrong


def crop_library(data: Path, folder: Path, *vehicles: Sequence[int]) -> tuple[Library, dict[Path, int]]:
    """Some vehicles from each of the two cameras under shuffled names, and the vehicle that each file shows."""
    library, origin = Library(folder / "library"), {}
    for camera, wanted in enumerate(vehicles, 1):
        files = sorted(data.glob(f"two-cameras/image_t*/*_c00{camera}_*"))
        origin |= index_unnamed(
            library, [file for file in files if int(file.name[:4]) in wanted], folder / f"c{camera}"
        )
    return library, {copy: int(file.name[:4]) for copy, file in origin.items()}


def real_features(data: Path, folder: Path, vehicles: Sequence[int]) -> np.ndarray:
    """(2, vehicles, width): before each camera."""
    library, vehicle = crop_library(data, folder, vehicles, vehicles)
    read = feature_reader(library._timeline())
    features = {one: row for ids, _, rows in read(None) for one, row in zip(ids, rows, strict=True)}
    tracks = sorted(library.tracks(), key=lambda track: (track.camera, vehicle[track.source]))
    return np.reshape([features[track.id] for track in tracks], (2, len(vehicles), -1))


def drawn_sets(
    first: np.ndarray, second: np.ndarray, sizes: Sequence[tuple[int, int]], draws: int = 5, least: float = 0.1
) -> tuple[np.ndarray, np.ndarray, int]:
    """Link random sets of (tracks for each camera, vehicles in both). Each link's confidence and truth, and how many
    true links there are."""
    random, results = np.random.default_rng(0), []
    for tracks, shared in list(sizes) * draws:
        order = random.permutation(len(first))
        one, other = order[:tracks], order[tracks - shared : 2 * tracks - shared]
        features = np.vstack([first[one], second[other]])
        found = journeys_of(sighted(np.repeat([0, 1], tracks)), features.__getitem__, least_confidence=least)
        results.append(judged(found, np.r_[one, other])[:2])
    confidence, right = map(np.hstack, zip(*results, strict=True))
    return confidence, right, draws * sum(shared for _, shared in sizes)


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and the share that is right, over ten bands of confidence."""
    return np.abs(np.bincount((10 * confidence).astype(int), confidence - right)).sum() / len(right)


def worst_travel_error(found: Journeys, traffic) -> float:
    """Over the pairs of cameras, each way, between which enough vehicles went."""
    ours = {(leg.origin, leg.destination): np.median(leg.seconds) for leg in legs(found.journeys)}
    truth = {key: np.median(trips) for key, trips in traffic.travel_times().items() if len(trips) >= _FEWEST_TRIPS}
    return max(abs(ours.get(key, 0) / seconds - 1) for key, seconds in truth.items())


def _track(number: int, start: datetime, path: KeyFrames) -> Track:
    end = start + timedelta(seconds=np.ptp(path.times))
    return Track(str(number), Path(), "A", start, end, "white", "car", 0, "Europe/London", False, path)


def _at_scale(real: Path, times: str) -> None:
    """The time includes making the features, where a library would read them."""
    traffic = simulate(47_500, 24, WRONG_CLOCKS)
    assert len(traffic.vehicles) >= 100_000
    features, cameras = perturbed(*np.load(real), traffic), traffic.sightings.cameras
    whitening, began = whitening_of(cameras, features), time.perf_counter()
    found = journeys_of(traffic.sightings if times == "with" else sighted(cameras), features, whitening)
    seconds = time.perf_counter() - began
    confidence, right, recall = judged(found, traffic.vehicles)
    print(json.dumps([seconds, f"{right.mean():.3f} right at confidence {confidence.mean():.3f}, recall {recall:.3f}"]))


if __name__ == "__main__":
    _at_scale(Path(sys.argv[1]), sys.argv[2])
