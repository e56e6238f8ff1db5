"""Measure roadsift with default settings, and write each table into docs/benchmarks.md.

python benchmarks/run.py DATA [NAME...]

Exits with 1 if a benchmark fails or misses a goal.
"""

import subprocess
import sys
import time
from importlib import import_module
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import page
from harness import HERE

# Each module's benchmarks. Those of USUAL run by default; the others take hours together, or need more data.
USUAL = {
    "video": ["dense", "quiet", "startup"],
    "small": ["small_crops"],
    "retrieval": ["identity", "sentences", "feedback"],
    "reading": ["reading"],
    "turns": ["turns"],
    "cityflow": ["cityflow"],
    "surveys": ["journeys", "counts"],
    "serving": ["serving"],
    "commands": ["commands"],
    "training_commands": ["training_commands"],
}
LONGER = {
    "video": ["junction"],
    "seams": ["seams"],
    "recheck": ["recheck"],
    "endurance": ["memory"],
    "cluster": ["same_tracks"],
    "writer": ["intake"],
    "committing": ["upkeep"],
    "crashes": ["crashes", "every_commit", "power_cuts"],
    "fuzzed": ["fuzzing"],
    "sentences": ["clips", "makes"],
    "large": ["million", "crowd"],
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


def main(data: Path, names: list[str]) -> int | str:
    if not (data / "jamcam").is_dir() or set(names) - BENCHMARKS.keys():
        return f"Give the data folder of docs/benchmarks.md, then any of: {', '.join(BENCHMARKS)}."
    if len(names) == 1:
        return measure(data, *names)
    # In a process each, so that none inherits the memory, threads or warm caches of another.
    every = names or chain(*USUAL.values())
    wanting = [name for name in every if subprocess.run([sys.executable, __file__, data, name]).returncode]
    return f"These failed or missed a goal: {', '.join(wanting)}." if wanting else 0


def measure(data: Path, name: str) -> int:
    kept, began = HERE.parent / "build/benchmarks", time.perf_counter()
    kept.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=kept) as scratch:
        figures = list(getattr(import_module(BENCHMARKS[name]), name)(data, Path(scratch), kept))
    rows = [figure.cells() for figure in figures]
    print(f"\n{name}, in {time.perf_counter() - began:.0f} s\n\n{page.table(rows)}\n", flush=True)
    page.write(name, rows, page.this_machine())
    return int(not all(figure.met for figure in figures))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), sys.argv[2:]) if sys.argv[1:] else __doc__)
