"""Hooks that follow a schedule which a time limit may push ahead of the steps."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm

from .solver import learning_rate

logger = logging.getLogger(__name__)

_LONG_RUN = timedelta(hours=2)


class Schedule(HookBase):
    """Sets the learning rate. `position` is the step, or a later one if time is running out."""

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg, self.seconds, self.before, self.position = cfg, 0.0, 0.0, 0.0

    @property
    def finished(self) -> bool:
        return self.position >= self.cfg.SOLVER.MAX_ITER

    def reach(self, step: int) -> None:
        solver, self.before, self.position = self.cfg.SOLVER, self.position, step
        if solver.MAX_MINUTES:
            self.seconds = max(comm.all_gather(self.seconds))
            self.position = max(step, solver.MAX_ITER * self.seconds / (60 * solver.MAX_MINUTES))

    def before_train(self) -> None:
        self._clock = time.perf_counter()

    def before_step(self) -> None:
        rate = learning_rate(self.cfg, self.position)
        self.trainer.storage.put_scalar("lr", rate, smoothing_hint=False)
        for group in self.trainer.optimizer.param_groups:
            group["lr"] = rate

    def after_step(self) -> None:
        trainer, solver = self.trainer, self.cfg.SOLVER
        took, self._clock = time.perf_counter() - self._clock, time.perf_counter()
        self.seconds += took
        trainer.storage.put_scalar("time", took)
        self.reach(trainer.iter + 1)
        left = timedelta(seconds=round(took * (solver.MAX_ITER - trainer.iter)))
        slow = self.cfg.MODEL.DEVICE == "cpu" and left > _LONG_RUN and not solver.MAX_MINUTES
        if slow and trainer.iter == trainer.start_iter + 1:
            logger.warning(
                "This schedule will take about %s on this CPU. Use a GPU, or SOLVER.MAX_MINUTES.",
                left,
            )


class Periodic(HookBase):
    """Acts every `period` steps of the schedule, if that is not 0, and at its end."""

    def __init__(self, period: int, action: Callable[[], None]) -> None:
        self.period, self.action = period, action

    def after_step(self) -> None:
        schedule, period = self.trainer.schedule, self.period
        due = period > 0 and schedule.before // period < schedule.position // period
        if due or schedule.finished:
            self.action()


class TimeIsUp(BaseException):
    """Leaves Detectron2's loop, which has no other way to end early."""


class StopAtTheEnd(HookBase):
    def after_step(self) -> None:
        trainer = self.trainer
        if trainer.schedule.finished and trainer.iter + 1 < trainer.max_iter:
            trainer.max_iter = trainer.iter = trainer.iter + 1  # As hooks know a finished run by.
            raise TimeIsUp
