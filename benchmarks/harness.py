"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    beside: str = ""

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def cells(self) -> dict[str, str]:
        limits = ("≥", self.at_least), ("≤", self.at_most)
        goal = ", ".join(f"{sign} {readable(limit)}" for sign, limit in limits if limit is not None)
        goal += " **missed**" * (not self.met)
        return {"Measure": self.measure, "Result": readable(self.value), "Goal": goal, "Note": self.beside}

    def row(self) -> str:
        return f"| {' | '.join(self.cells().values())} |"


def readable(value: float, digits: int = 3) -> str:
    """With no exponent, and every digit before the point."""
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{Decimal(f'{value:.{digits}g}'):f}"


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    gigabytes: float


def python(*arguments: object) -> Finished:
    """Run a fresh interpreter, and measure its wall time and its peak memory."""
    began = time.perf_counter()
    # CI=true keeps the baseline's OpenVINO from sending telemetry.
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, env=os.environ | {"CI": "true"}
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return Finished(output, time.perf_counter() - began, usage.ru_maxrss / 1e6)


def roadsift(*arguments: object) -> Finished:
    return python("-m", "roadsift", *arguments)


def training_minutes(task: str, data: Path, model: Path, recipe: Path | str = "cpu") -> float:
    return roadsift("train", task, "--data", data, "--out", model, "--recipe", recipe).seconds / 60


def evaluated(task: str, data: Path, model: Path, picture: Path) -> dict:
    command = "evaluate", task, "--data", data, "--model", model, "--picture", picture, "--json"
    return json.loads(roadsift(*command).output)


def public_set(data: Path, name: str) -> Path:
    if not (data / name).is_dir():
        sys.exit(f"This benchmark needs {data / name}, which docs/benchmarks.md describes.")
    return data / name
