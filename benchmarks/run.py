"""Measure roadsift with default settings, and print a table. Exits with 1 if a goal is missed.

python benchmarks/run.py DATA [NAME...]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import retrieval
import video
from harness import HERE

BENCHMARKS = {run.__name__: run for run in (video.dense, video.quiet, retrieval.identity, retrieval.sentences)}


def main(data: Path, names: list[str]) -> int:
    if not (data / "jamcam").is_dir() or set(names) - BENCHMARKS.keys():
        sys.exit(f"Give the data folder of docs/benchmarks.md, then any of: {', '.join(BENCHMARKS)}.")
    kept = HERE.parent / "build/benchmarks"
    kept.mkdir(parents=True, exist_ok=True)
    figures = []
    for name in names or BENCHMARKS:
        with TemporaryDirectory(dir=kept) as scratch:
            figures += BENCHMARKS[name](data, Path(scratch), kept)
    print("| Measure | Result | Goal | Note |", "|---|---|---|---|", *(figure.row() for figure in figures), sep="\n")
    return not all(figure.met for figure in figures)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), sys.argv[2:]) if sys.argv[1:] else __doc__)
