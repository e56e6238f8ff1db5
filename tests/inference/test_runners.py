import os
import pickle
import subprocess
import sys
from concurrent.futures import Future

import numpy as np
import pytest
import torch

from roadsift import Progress
from roadsift.footage.pictures import read_picture
from roadsift.footage.video import Video
from roadsift.inference import convert
from roadsift.inference.cpu import CpuRunner, ranges_file, read_facts
from roadsift.inference.cuda import TorchRunner
from roadsift.inference.detections import Spotter
from roadsift.inference.detector import Detector, input_size
from roadsift.inference.pixels import resized
from roadsift.matching.vectors import unit
from roadsift.models.choice import DEFAULT_MODELS
from roadsift.tracks.boxes import iou

MODELS = {"detector": DEFAULT_MODELS.detector, "image": DEFAULT_MODELS.embedder, "identity": DEFAULT_MODELS.identity}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


@pytest.fixture(params=MODELS)
def case(request, data):
    """A role, its INT8 runner, and real pictures at its size."""
    runner = CpuRunner(request.param, MODELS[request.param], Progress())
    assert runner.facts["int8"]
    if request.param == "detector":
        pictures = [next(Video(clip).frames()).rgb() for clip in data.glob("jamcam/*.mp4")]
    else:
        pictures = [read_picture(file).pixels for file in data.glob("vehicle-types/test/*/050.jpg")]
    assert len(pictures) >= 3
    return request.param, runner, [resized(p, *(runner.facts["size"] or input_size(*p.shape[:2]))) for p in pictures]


def outputs(runner, inputs):
    return [result.result() for result in [runner.submit(item) for item in inputs]]


def assert_alike(role, runner, ours, theirs):
    if role != "detector":
        one, other = (unit(np.array([np.hstack(output) for output in side])) for side in (ours, theirs))
        assert (one * other).sum(1).min() > 0.97
        return

    def vehicles(output, least):
        class Replay:
            facts = runner.facts

            def submit(self, item):
                (answer := Future()).set_result(output)
                return answer

        found = Spotter(Detector(Replay())).start(np.zeros((288, 352, 3), np.uint8))()
        return found.boxes[found.vehicle > least]

    pairs = [*zip(ours, theirs, strict=True), *zip(theirs, ours, strict=True)]
    overlaps = np.hstack([iou(vehicles(a, 0.95)[:, None], vehicles(b, 0.5)).max(1) for a, b in pairs])
    assert len(overlaps) > 30
    assert (overlaps > 0.7).mean() >= 0.9


@pytest.mark.parametrize("device", DEVICES)
def test_int8_agrees_with_batched_pytorch(case, device):
    role, runner, inputs = case
    exact = TorchRunner(role, MODELS[role], Progress(), device)
    assert_alike(role, runner, outputs(runner, inputs), outputs(exact, inputs))


def test_a_processor_with_only_avx2_gives_the_same_answers(case, tmp_path):
    role, runner, inputs = case
    # The variable limits the kernels. Such a processor would also choose float32 by itself.
    script = f"""
import pickle, sys
from roadsift import Progress
from roadsift.inference import _runtime, cpu
from roadsift.models.choice import ModelRef
_runtime.CPU_OPTIONS.update(_runtime.EXACT)
runner = cpu.CpuRunner({role!r}, {MODELS[role]!r}, Progress())
pickle.dump([runner.submit(item).result() for item in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ROADSIFT_CACHE": str(tmp_path)}
    answer = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(inputs), env=limited)
    assert_alike(role, runner, outputs(runner, inputs), pickle.loads(answer))


def test_a_quantised_model_that_is_wrong_is_not_used(tmp_path, notes):
    model = MODELS["identity"]
    ruined = {key: extremes / 100 for key, extremes in np.load(ranges_file("identity", model)).items()}
    convert.convert("identity", model, ruined, tmp_path, notes)
    assert not read_facts(tmp_path)["int8"]
    assert "floating point" in notes.said[0]


def test_sentences_are_embedded_as_transformers_does(engine):
    from transformers import AutoModel, AutoTokenizer

    name = {"pretrained_model_name_or_path": MODELS["image"].name, "revision": MODELS["image"].revision}
    captions = ["a photo of a red bus.", "a cctv image of a red bus seen from above."]
    tokens = AutoTokenizer.from_pretrained(**name)(captions, padding="max_length", max_length=64, return_tensors="pt")
    with torch.no_grad():
        expected = AutoModel.from_pretrained(**name).text_model(input_ids=tokens["input_ids"]).pooler_output.numpy()
    assert engine.text.embed(["A Red Bus"])[0] @ unit(unit(expected).mean(0)) > 0.999
