"""The training loop. A run that is killed and resumed ends with the weights of an unbroken one."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import yaml
from detectron2.config import CfgNode
from detectron2.engine import default_writers
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from ..errors import InputError
from ..files import load_stored, write_tensors
from ..folder import OutputFolder
from .detector_file import without_folders
from .solver import build_optimizer, learning_rate
from .weights import load_state, own_state

logger = logging.getLogger(__name__)

LOG_PERIOD = 20
_LONG_RUN = timedelta(hours=2)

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


class Trainer:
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
        self.cfg, self.model, self.batches, self.validate = cfg, model, batches, validate
        self.optimizer = build_optimizer(cfg, model)
        self.seed, self.step, self.seconds, self.best = seed, 0, 0.0, -1.0
        self._losses: list[dict[str, Tensor]] = []

    def resume(self) -> None:
        path = last_checkpoint(self.cfg.OUTPUT_DIR)
        if path is not None:
            saved = load_stored(path, "checkpoint")
            load_state(self.model, saved["model"], str(path))
            self.optimizer.load_state_dict(saved["optimizer"])
            self.seed, self.step = saved["seed"], saved["iteration"] + 1
            self.seconds, self.best = saved["seconds"], saved["best_accuracy"]
            logger.info("Resuming from %s.", path)

    def _save(self, name: str, resumable: bool = True) -> None:
        if not comm.is_main_process():
            return
        state = own_state(self.model)
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise self._diverged("A weight")
        config = yaml.safe_dump(without_folders(self.cfg))
        content = {"model": state, "config": config, "iteration": self.step - 1}
        if resumable:
            content["optimizer"] = self.optimizer.state_dict()
            content |= {"seed": self.seed, "seconds": self.seconds, "best_accuracy": self.best}
        with self._folder.open(name, durable=True) as file:
            write_tensors(file, content, "checkpoint")
        if resumable:
            with self._folder.open("last_checkpoint", durable=True) as file:
                file.write(name.encode())

    def _diverged(self, what: str) -> FloatingPointError:
        kept = last_checkpoint(self.cfg.OUTPUT_DIR)
        return FloatingPointError(
            f"{what} stopped being finite by step {self.step}. Lower SOLVER.BASE_LR"
            + (f", and --resume from {kept}, which is intact." if kept else ".")
        )

    def _record_losses(self, storage: EventStorage) -> None:
        """Losses stay on the device until here, so that a GPU is not made to wait each step."""
        for losses in self._losses:
            values = {key: loss.item() for key, loss in losses.items()}
            if not np.isfinite(sum(values.values())):
                raise self._diverged("The loss")
            storage.put_scalars(total_loss=sum(values.values()), **values)
        self._losses.clear()

    def _position(self) -> float:
        """The step of the schedule: ours, or a later one if time is running out."""
        solver = self.cfg.SOLVER
        if not solver.MAX_MINUTES:
            return self.step
        self.seconds = max(comm.all_gather(self.seconds))
        return max(self.step, solver.MAX_ITER * self.seconds / (60 * solver.MAX_MINUTES))

    def _validate(self, storage: EventStorage) -> None:
        if self.validate is None:
            return
        self.model.eval()
        accuracy = self.validate()
        self.model.train()
        storage.put_scalar("val/accuracy", accuracy, smoothing_hint=False)
        logger.info("Accuracy on held-out photos after %d steps: %.1f%%", self.step, accuracy)
        if accuracy >= self.best:
            self.best = accuracy
            self._save("model_best.pth", resumable=False)

    def _warn_if_long(self, seconds_per_step: float) -> None:
        solver = self.cfg.SOLVER
        left = timedelta(seconds=round(seconds_per_step * (solver.MAX_ITER - self.step)))
        if self.cfg.MODEL.DEVICE == "cpu" and left > _LONG_RUN and not solver.MAX_MINUTES:
            logger.warning(
                "This schedule will take about %s on this CPU. Use a GPU, a config of "
                "configs/quick/, or SOLVER.MAX_MINUTES.",
                left,
            )

    def train(self, folder: OutputFolder) -> None:
        cfg, solver, self._folder = self.cfg, self.cfg.SOLVER, folder
        if solver.MAX_ITER < 1:
            raise InputError("SOLVER.MAX_ITER must be at least 1. To test, pass --eval-only.")
        model: nn.Module = self.model.train()
        if comm.get_world_size() > 1:
            model = DistributedDataParallel(model, find_unused_parameters=True)
        steps = range(self.step, solver.MAX_ITER)
        loader = DataLoader(
            _Steps(self.batches, self.seed),
            batch_size=None,
            sampler=steps,
            collate_fn=_unchanged,
            num_workers=0 if cfg.MODEL.DEVICE == "cpu" else cfg.DATALOADER.NUM_WORKERS,
        )
        end = None if solver.MAX_MINUTES else solver.MAX_ITER
        writers = default_writers(cfg.OUTPUT_DIR, end) if comm.is_main_process() else []
        position, clock = self._position(), time.perf_counter()
        with EventStorage(self.step) as storage:
            for batch in loader if position < solver.MAX_ITER else []:
                storage.iter = self.step
                storage.put_scalar("lr", learning_rate(cfg, position), smoothing_hint=False)
                self._run_step(model, batch, learning_rate(cfg, position))
                took, clock = time.perf_counter() - clock, time.perf_counter()
                self.seconds += took
                storage.put_scalar("time", took)
                if self.step == steps.start + 2:
                    self._warn_if_long(took)
                before, position = position, self._position()
                last = position >= solver.MAX_ITER
                if self._after_step(storage, before, position, last) or self.step == 1:
                    self._record_losses(storage)
                    for writer in writers:
                        writer.write()
                if last:
                    break
        for writer in writers:
            writer.close()
        self.model.eval()
        comm.synchronize()

    def _run_step(self, model: nn.Module, batch: Any, rate: float) -> None:
        key = np.random.SeedSequence([self.seed, self.step, comm.get_rank()])
        torch.manual_seed(int(key.generate_state(1)[0]))
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        losses = model(batch)
        self.optimizer.zero_grad()
        sum(losses.values()).backward()
        self.optimizer.step()
        self._losses.append({key: loss.detach() for key, loss in losses.items()})
        self.step += 1

    def _after_step(self, storage: EventStorage, before: float, after: float, last: bool) -> bool:
        """Validate and save if they are due. Returns whether it is time to log."""
        validating, saving = (
            last or (period > 0 and before // period < after // period)
            for period in (self.cfg.EPISODES.VAL.PERIOD, self.cfg.SOLVER.CHECKPOINT_PERIOD)
        )
        if validating or saving:
            self._record_losses(storage)
            if comm.get_world_size() > 1:  # Each rank's batch norms have seen other photos.
                for buffer in self.model.buffers():
                    dist.broadcast(buffer, 0)
        if validating:
            self._validate(storage)
        if saving:
            self._save("model_final.pth" if last else f"model_{self.step - 1:07d}.pth")
        return validating or saving or self.step % LOG_PERIOD == 0
