"""A Schedule put into effect: the optimiser, and what changes from step to step."""

import math
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import nn

from roadsift.training.recipes import Schedule


def make_optimiser(
    module: nn.Module, schedule: Schedule, share: Callable[[nn.Parameter], float]
) -> torch.optim.Optimizer:
    """Each group says whether it `decays`, and its `share` of the learning rate."""
    alike = defaultdict(list)
    for one in module.parameters():
        if one.requires_grad:
            alike[one.ndim <= 1, share(one)].append(one)
    groups = [{"params": alike[flat, part], "decays": not flat, "share": part} for flat, part in sorted(alike)]
    if schedule.optimiser == "sgd":
        return torch.optim.SGD(groups, schedule.learning_rate, schedule.momentum, foreach=True)
    return torch.optim.AdamW(groups, schedule.learning_rate, (schedule.momentum, 0.999), fused=True)


def learning_rate(schedule: Schedule, step: int, steps: int) -> float:
    warm_up = schedule.warm_up * steps or min(schedule.warm_up_steps, steps // 10)
    if step < warm_up:
        first = 0.0 if schedule.warm_up else 0.1
        return schedule.learning_rate * (first + (1 - first) * step / warm_up)
    start = max(warm_up, schedule.flat * steps)
    gone = max(step - start, 0) / max(steps - start, 1)
    left = {"cosine": along_cosine(1, 0, gone), "linear": 1 - gone, "polynomial": (1 - gone) ** 0.9}[schedule.decay]
    return schedule.final_rate + (schedule.learning_rate - schedule.final_rate) * left


def weight_decay(schedule: Schedule, step: int, steps: int) -> float:
    first, last = schedule.weight_decay, schedule.final_weight_decay
    return first if last is None else along_cosine(first, last, step / steps)


def along_cosine(first: float, last: float, gone: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * gone)) / 2


def clip_gradients(module: nn.Module, most: float, each: bool) -> None:
    if each:
        gradients = [one.grad for one in module.parameters() if one.grad is not None]
        shares = (most / (torch.stack(torch._foreach_norm(gradients)) + 1e-6)).clamp(max=1)
        torch._foreach_mul_(gradients, shares.unbind())
    else:
        nn.utils.clip_grad_norm_(module.parameters(), most)
