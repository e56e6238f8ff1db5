"""Measure roadsift with default settings, and print a table. Exits with 1 if a goal is missed.

python benchmarks/run.py DATA [NAME...]
"""

import sys
from importlib import import_module
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import HERE

# Each module's benchmarks. Those of USUAL run by default; the others take hours together.
USUAL = {
    "video": ["dense", "quiet"],
    "retrieval": ["identity", "sentences", "feedback"],
    "reading": ["reading"],
    "turns": ["turns"],
    "cityflow": ["cityflow"],
    "surveys": ["journeys", "counts"],
    "serving": ["serving"],
}
LONGER = {
    "sentences": ["clips", "makes"],
    "large": ["speed"],
    "surveys": ["journeys_at_scale"],
    "reid": ["recipe", "excitation", "ablation", "extras", "unlabelled", "cyclegan", "orientation"],
    "track_steps": ["track_steps"],
    "steps": ["steps"],
    "reranking": ["reranking"],
    "pretraining": ["priors", "pretraining_steps"],
    "classes": ["types", "attributes", "cars"],
    "parts": ["parts", "transreid"],
    "tuning": ["tuning"],
    "cityflow": ["motion_stream"],
}
BENCHMARKS = {name: module for module, names in [*USUAL.items(), *LONGER.items()] for name in names}


def main(data: Path, names: list[str]) -> int:
    if not (data / "jamcam").is_dir() or set(names) - BENCHMARKS.keys():
        sys.exit(f"Give the data folder of docs/benchmarks.md, then any of: {', '.join(BENCHMARKS)}.")
    kept = HERE.parent / "build/benchmarks"
    kept.mkdir(parents=True, exist_ok=True)
    figures = []
    for name in names or chain(*USUAL.values()):
        with TemporaryDirectory(dir=kept) as scratch:
            figures += getattr(import_module(BENCHMARKS[name]), name)(data, Path(scratch), kept)
    print("| Measure | Result | Goal | Note |", "|---|---|---|---|", *(figure.row() for figure in figures), sep="\n")
    return not all(figure.met for figure in figures)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), sys.argv[2:]) if sys.argv[1:] else __doc__)
