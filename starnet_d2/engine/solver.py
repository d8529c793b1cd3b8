"""The optimizer, and the learning rate as a function of how far training has come."""

import bisect
import math

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn

from ..errors import InputError


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": solver.WEIGHT_DECAY},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": solver.WEIGHT_DECAY_NORM},
    ]
    optimizer: torch.optim.Optimizer
    if solver.OPTIMIZER == "SGD":
        optimizer = torch.optim.SGD(
            groups, solver.BASE_LR, solver.MOMENTUM, nesterov=solver.NESTEROV
        )
    elif solver.OPTIMIZER == "AdamW":
        optimizer = torch.optim.AdamW(groups, solver.BASE_LR)
    else:
        raise InputError(f"SOLVER.OPTIMIZER is {solver.OPTIMIZER!r}. Use SGD or AdamW.")
    return maybe_add_gradient_clipping(cfg, optimizer)


def learning_rate(cfg: CfgNode, step: float) -> float:
    """Detectron2's two schedules, at a step that a time limit may have pushed ahead."""
    solver = cfg.SOLVER
    if solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
        factor = (1 + math.cos(math.pi * min(step / solver.MAX_ITER, 1))) / 2
    elif solver.LR_SCHEDULER_NAME == "WarmupMultiStepLR":
        passed = bisect.bisect_right(solver.STEPS, step)
        factors = (1, *solver.STEP_FACTORS)[: passed + 1]
        factor = factors[-1] if solver.STEP_FACTORS else solver.GAMMA**passed
    else:
        raise InputError("SOLVER.LR_SCHEDULER_NAME must be WarmupMultiStepLR or WarmupCosineLR.")
    if step < solver.WARMUP_ITERS:
        factor *= solver.WARMUP_FACTOR + (1 - solver.WARMUP_FACTOR) * step / solver.WARMUP_ITERS
    return solver.BASE_LR * factor
