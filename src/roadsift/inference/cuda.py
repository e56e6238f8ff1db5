"""Run a network with PyTorch, in batches and in half precision."""

import queue
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from roadsift.inference.runner import Outputs, Role
from roadsift.models.choice import ModelRef
from roadsift.models.networks import load_network
from roadsift.models.weights import fetch
from roadsift.progress import Progress

_BATCH = 64


class TorchRunner:
    """Whatever was submitted while the device was busy becomes its next batch."""

    def __init__(self, role: Role, model: ModelRef, progress: Progress, device: str = "cuda") -> None:
        self._network = load_network(role, model, fetch(model, progress)).to(device)
        self.facts = self._network.facts
        self._device = device
        self._waiting: queue.SimpleQueue[tuple[np.ndarray, Future[Outputs]]] = queue.SimpleQueue()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix=role)

    def load(self) -> None:
        """It was loaded when it was made."""

    def submit(self, item: np.ndarray) -> Future[Outputs]:
        result: Future[Outputs] = Future()
        self._waiting.put((item, result))
        self._worker.submit(self._run_waiting)
        return result

    def _run_waiting(self) -> None:
        jobs = [self._waiting.get() for _ in range(min(self._waiting.qsize(), _BATCH))]
        for shape in {item.shape for item, _ in jobs}:
            items, results = zip(*(job for job in jobs if job[0].shape == shape), strict=True)
            try:
                outputs = self._infer(np.stack(items))
            except Exception as error:
                for result in results:
                    result.set_exception(error)
            else:
                for result, *output in zip(results, *outputs, strict=True):
                    result.set_result(tuple(output))

    def _infer(self, batch: np.ndarray) -> list[np.ndarray]:
        with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=self._device == "cuda"):
            outputs = self._network(torch.from_numpy(batch).to(self._device))
        return [output.float().cpu().numpy() for output in outputs]
