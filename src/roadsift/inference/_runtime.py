"""OpenVINO, imported with its telemetry off. Nothing else may import it directly."""

import sys

# Importing openvino reports to Intel unless this package is absent; then it uses its own stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

__all__ = ["CPU_OPTIONS", "EXACT", "core", "ops", "ov"]

core = ov.Core()
# Unpinned, because decoding and following share the cores.
CPU_OPTIONS = {"PERFORMANCE_HINT": "THROUGHPUT", "ENABLE_CPU_PINNING": False}
EXACT = {"INFERENCE_PRECISION_HINT": "f32"}
