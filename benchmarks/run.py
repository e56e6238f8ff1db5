"""Measure roadsift with default settings, and print a table. Exits with 1 if a goal is missed.

python benchmarks/run.py DATA [NAME...]
"""

import sys
from importlib import import_module
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import HERE

# Each module's benchmarks. Those of search run by default; those of training take most of an hour.
SEARCH = {"video": ["dense", "quiet"], "retrieval": ["identity", "sentences"]}
TRAINING = {
    "reid": ["recipe", "excitation", "ablation", "extras", "unlabelled", "cyclegan", "orientation"],
    "track_steps": ["track_steps"],
    "steps": ["steps"],
    "reranking": ["reranking"],
}
BENCHMARKS = {name: module for module, names in (SEARCH | TRAINING).items() for name in names}


def main(data: Path, names: list[str]) -> int:
    if not (data / "jamcam").is_dir() or set(names) - BENCHMARKS.keys():
        sys.exit(f"Give the data folder of docs/benchmarks.md, then any of: {', '.join(BENCHMARKS)}.")
    kept = HERE.parent / "build/benchmarks"
    kept.mkdir(parents=True, exist_ok=True)
    figures = []
    for name in names or chain(*SEARCH.values()):
        with TemporaryDirectory(dir=kept) as scratch:
            figures += getattr(import_module(BENCHMARKS[name]), name)(data, Path(scratch), kept)
    print("| Measure | Result | Goal | Note |", "|---|---|---|---|", *(figure.row() for figure in figures), sep="\n")
    return not all(figure.met for figure in figures)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), sys.argv[2:]) if sys.argv[1:] else __doc__)
