"""Training on Detectron2's loop. A killed run resumes to the weights of an unbroken one."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import yaml
from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase, default_writers
from detectron2.engine.hooks import PeriodicWriter
from detectron2.utils import comm
from detectron2.utils.events import EventWriter
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from ..errors import InputError
from ..files import load_stored, write_tensors
from ..folder import OutputFolder
from .detector_file import without_folders
from .hooks import Periodic, Schedule, StopAtTheEnd, TimeIsUp
from .solver import build_optimizer
from .weights import load_state, own_state

logger = logging.getLogger(__name__)
# The loop logs each error's traceback before it raises it, and ours are meant to be read plainly.
logging.getLogger(TrainerBase.__module__).addFilter(lambda record: not record.exc_info)

FINAL = "model_final.pth"
LOG_PERIOD = 20

#: A step's inputs, from (seed, step, rank) alone.
Batches = Callable[[int, int, int], Any]


class _Steps(torch.utils.data.Dataset):
    def __init__(self, batches: Batches, seed: int) -> None:
        self.batches, self.seed, self.rank = batches, seed, comm.get_rank()

    def __getitem__(self, step: int) -> Any:
        return self.batches(self.seed, step, self.rank)


def _unchanged(batch: Any) -> Any:
    return batch


def last_checkpoint(folder: str) -> Path | None:
    tag = Path(folder, "last_checkpoint")
    return Path(folder, tag.read_text(encoding="utf-8").strip()) if tag.is_file() else None


class Trainer(TrainerBase):
    """Each step draws its data and its dropout from the seed and its number, so a checkpoint
    needs no random state. `validate` gives an accuracy, by which `model_best.pth` is kept.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: nn.Module,
        batches: Batches,
        seed: int,
        validate: Callable[[], float] | None = None,
    ) -> None:
        super().__init__()
        self.cfg, self.model, self.batches, self.validate = cfg, model, batches, validate
        self.optimizer = build_optimizer(cfg, model)
        self.seed, self.best, self.schedule = seed, -1.0, Schedule(cfg)
        self.register_hooks(self.build_hooks())

    def build_hooks(self) -> list[HookBase]:
        return [
            self.schedule,
            Periodic(self.cfg.EPISODES.VAL.PERIOD, self._validate),
            Periodic(self.cfg.SOLVER.CHECKPOINT_PERIOD, self._checkpoint),
        ]

    def build_writers(self) -> list[EventWriter]:
        solver = self.cfg.SOLVER
        return default_writers(self.cfg.OUTPUT_DIR, None if solver.MAX_MINUTES else solver.MAX_ITER)

    def test_periodically(self, test: Callable[[Any], dict[str, float]]) -> None:
        """Every TEST.EVAL_PERIOD steps but the last, which the run's own test follows."""

        def run() -> None:
            if not self.schedule.finished:
                self.storage.put_scalars(**self._evaluated(test), smoothing_hint=False)

        self.register_hooks([Periodic(self.cfg.TEST.EVAL_PERIOD, run)])

    def resume(self) -> None:
        path = last_checkpoint(self.cfg.OUTPUT_DIR)
        if path is not None:
            saved = load_stored(path, "checkpoint")
            load_state(self.model, saved["model"], str(path))
            self.optimizer.load_state_dict(saved["optimizer"])
            self.seed, self.start_iter = saved["seed"], saved["iteration"] + 1
            self.schedule.seconds, self.best = saved["seconds"], saved["best_accuracy"]
            logger.info("Resuming from %s.", path)

    def _share_buffers(self) -> None:
        if comm.get_world_size() > 1:  # Each rank's batch norms have seen other photos.
            for buffer in self.model.buffers():
                dist.broadcast(buffer, 0)

    def _evaluated(self, measure: Callable[[Any], Any]) -> Any:
        self._share_buffers()
        result = measure(self.model.eval())
        self.model.train()
        return result

    def _validate(self) -> None:
        if (validate := self.validate) is None:
            return
        accuracy = self._evaluated(lambda _: validate())
        self.storage.put_scalar("val/accuracy", accuracy, smoothing_hint=False)
        logger.info("Accuracy on held-out photos after %d steps: %.1f%%", self.iter + 1, accuracy)
        if accuracy >= self.best:
            self.best = accuracy
            self._save("model_best.pth", {})

    def _checkpoint(self) -> None:
        self._share_buffers()
        name = FINAL if self.schedule.finished else f"model_{self.iter:07d}.pth"
        progress = {"seed": self.seed, "seconds": self.schedule.seconds, "best_accuracy": self.best}
        self._save(name, progress | {"optimizer": self.optimizer.state_dict()})
        if comm.is_main_process():
            with self._folder.open("last_checkpoint", durable=True) as file:
                file.write(name.encode())

    def _save(self, name: str, more: dict[str, Any]) -> None:
        if not all(tensor.isfinite().all() for tensor in own_state(self.model).values()):
            raise self._diverged("A weight")
        if comm.is_main_process():
            save_checkpoint(self._folder, name, self.cfg, self.model, iteration=self.iter, **more)

    def _diverged(self, what: str) -> FloatingPointError:
        kept = last_checkpoint(self.cfg.OUTPUT_DIR)
        return FloatingPointError(
            f"{what} stopped being finite by step {self.iter + 1}. Lower SOLVER.BASE_LR"
            + (f", and --resume from {kept}, which is intact." if kept else ".")
        )

    def run(self, folder: OutputFolder) -> None:
        cfg, solver, self._folder = self.cfg, self.cfg.SOLVER, folder
        if solver.MAX_ITER < 1:
            raise InputError("SOLVER.MAX_ITER must be at least 1. To test, pass --eval-only.")
        self.schedule.reach(self.start_iter)
        if not self.schedule.finished:
            self._stepped: nn.Module = self.model.train()
            if comm.get_world_size() > 1:
                self._stepped = DistributedDataParallel(self.model, find_unused_parameters=True)
            loader = DataLoader(
                _Steps(self.batches, self.seed),
                batch_size=None,
                sampler=range(self.start_iter, solver.MAX_ITER),
                collate_fn=_unchanged,
                num_workers=0 if cfg.MODEL.DEVICE == "cpu" else cfg.DATALOADER.NUM_WORKERS,
            )
            self._batches = iter(loader)
            # These come after the user's hooks, whose scalars are then written too.
            writers = self.build_writers() if comm.is_main_process() else []
            self.register_hooks([PeriodicWriter(writers, LOG_PERIOD), StopAtTheEnd()])
            with suppress(TimeIsUp):
                TrainerBase.train(self, self.start_iter, solver.MAX_ITER)
            del self._batches
        self.model.eval()
        comm.synchronize()

    def run_step(self) -> None:
        batch = next(self._batches)
        key = np.random.SeedSequence([self.seed, self.iter, comm.get_rank()])
        torch.manual_seed(int(key.generate_state(1)[0]))
        device = torch.device(self.cfg.MODEL.DEVICE).type
        with torch.autocast(device, torch.bfloat16, self.cfg.SOLVER.AMP.ENABLED):
            losses = self._stepped(batch)
        self.optimizer.zero_grad()
        sum(losses.values()).backward()
        self.optimizer.step()
        values = {key: loss.item() for key, loss in losses.items()}
        if not np.isfinite(sum(values.values())):
            raise self._diverged("The loss")
        self.storage.put_scalars(total_loss=sum(values.values()), **values)


def save_checkpoint(
    folder: OutputFolder, name: str, cfg: CfgNode, model: nn.Module, **more: Any
) -> Path:
    content = {"model": own_state(model), "config": yaml.safe_dump(without_folders(cfg)), **more}
    with folder.open(name, durable=True) as file:
        write_tensors(file, content, "checkpoint")
    return folder.path / name
