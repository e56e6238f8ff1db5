"""Indexing video: speed beside the baseline, tracking accuracy, and start-up times."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import HERE, Figure, python, roadsift
from score_tracks import score

_ROUNDS = 3
_DECODE = """
import av, sys, time
began = time.perf_counter()
with av.open(sys.argv[1]) as video:
    video.streams.video[0].thread_type = "AUTO"
    for frame in video.decode(video=0): pass
print(time.perf_counter() - began)
"""


def dense(data: Path, scratch: Path, kept: Path) -> Iterator[Figure]:
    clips, theirs, ours, whole = data / "jamcam", [], [], []
    roadsift("index", data / "unlabelled/jamcam-junction.mp4", "--library", scratch / "models-cached")
    for turn in range(_ROUNDS):
        theirs.append(float(python(HERE / "baseline.py", clips, scratch / "baseline", kept / "baseline").output))
        library = scratch / f"dense-{turn}"
        run = roadsift("index", clips, "--library", library, "--json")
        ours.append(json.loads(run.output)["seconds"])
        whole.append(run.seconds)
    beside = f"{median(ours):.1f} s against {median(theirs):.1f} s"
    yield Figure("Dense clips: times faster than the baseline", median(theirs) / median(ours), 2.5, beside=beside)
    yield Figure("Dense clips: the whole command, seconds", median(whole))

    roadsift("export", "mot", "--out", scratch / "mot", "--library", library)
    found, baseline = score(clips, scratch / "mot"), score(clips, scratch / "baseline")
    goals = {"idf1": (0.77, None), "found": (0.84, None), "extra": (None, 0.25), "far_recall": (0.47, None)}
    for name, goal in goals.items():
        yield Figure(f"Tracking: {name}", found[name], *goal, beside=f"baseline {baseline[name]}")

    track = json.loads(roadsift("search", "a red bus", "--json", "--library", library).output)[0]["id"]
    photo = next(data.glob("two-cameras/image_train/*"))
    for name, query in {
        "colour and type": ["a red bus"],
        "free text": ["a black taxi with an advert"],
        "photo": ["--photo", photo],
        "like": ["--like", track],
    }.items():
        seconds = median(roadsift("search", *query, "--json", "--library", library).seconds for _ in range(_ROUNDS))
        yield Figure(f"Search from a cold process, {name}: seconds", seconds, at_most=4)
    yield Figure("`roadsift --help`: seconds", median(roadsift("--help").seconds for _ in range(_ROUNDS)), at_most=0.4)


def quiet(data: Path, scratch: Path, kept: Path) -> Iterator[Figure]:
    clip = kept / "quiet.mp4"
    if not clip.exists():
        made = scratch / clip.name
        subprocess.run(["bash", HERE / "make_quiet.sh", made, data / "unlabelled/overhead.mp4"], check=True)
        made.replace(clip)
    decoding = float(python("-c", _DECODE, clip).output)
    run = roadsift("index", clip, "--library", scratch / "quiet", "--json")
    report = json.loads(run.output)
    yield Figure("Quiet clip: tracks", report["tracks"], 8, 8)
    beside = f"{report['seconds']:.1f} s against {decoding:.1f} s"
    yield Figure("Quiet clip: times the time of decoding", report["seconds"] / decoding, at_most=2, beside=beside)
    yield Figure("Quiet clip: peak memory, GB", run.gigabytes, at_most=2.5)
