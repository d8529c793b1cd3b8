"""The optimizer, and the learning rate as a function of how far training has come."""

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import maybe_add_gradient_clipping
from fvcore.common.param_scheduler import (
    CosineParamScheduler,
    LinearParamScheduler,
    MultiStepParamScheduler,
)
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
        schedule = CosineParamScheduler(1, 0)
    elif solver.LR_SCHEDULER_NAME == "WarmupMultiStepLR":
        steps = [milestone for milestone in solver.STEPS if milestone < solver.MAX_ITER]
        given = [1, *solver.STEP_FACTORS]
        values = [
            given[min(n, len(given) - 1)] if given[1:] else solver.GAMMA**n
            for n in range(len(steps) + 1)
        ]
        schedule = MultiStepParamScheduler(values, milestones=[*steps, solver.MAX_ITER])
    else:
        raise InputError("SOLVER.LR_SCHEDULER_NAME must be WarmupMultiStepLR or WarmupCosineLR.")
    warm_up = LinearParamScheduler(solver.WARMUP_FACTOR, 1)
    factor = warm_up(step / solver.WARMUP_ITERS) if step < solver.WARMUP_ITERS else 1
    return solver.BASE_LR * factor * schedule(min(step, solver.MAX_ITER - 1) / solver.MAX_ITER)
