"""StarNet and TFA on the same photos, with the detections kept so that a run can continue."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..data.records import Record
from ..files import load_tensors, save_tensors, stamp
from ..modeling import StarNet
from ..modeling.structures import Features, Fitted
from ..tfa import TFA
from ..tfa.model import Head, Proposals
from .encoding import batches, prefetched, progress

_PHOTOS_PER_FILE = 50


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def _packed(found: Instances) -> Tensor:
    columns = found.pred_boxes.tensor, found.scores[:, None], found.pred_classes[:, None]
    return torch.cat([column.cpu().float() for column in columns], 1)


def _unpacked(rows: Tensor, record: Record) -> Instances:
    size = record["height"], record["width"]
    return Instances(
        size, pred_boxes=Boxes(rows[:, :4]), scores=rows[:, 4], pred_classes=rows[:, 5].long()
    )


def same_backbone(ours: CfgNode, theirs: CfgNode) -> bool:
    keys = [("BACKBONE", "NAME"), ("DINOV2", "NAME"), ("DINOV2", "WEIGHTS"), ("DINOV2", "MIRROR")]
    return (
        ours.MODEL.BACKBONE.NAME == "DINOv2"
        and all(ours.MODEL[node][key] == theirs.MODEL[node][key] for node, key in keys)
        and all(ours.INPUT[k] == theirs.INPUT[k] for k in ("SIZE", "KEEP_ASPECT", "SIZE_MULTIPLE"))
    )


@dataclass(frozen=True)
class Duel:
    """For each trial, StarNet's supports and TFA's head."""

    starnet: StarNet
    supports: Sequence[Fitted]
    tfa: TFA
    heads: Sequence[Head]
    #: Whether one pass of the backbone serves both.
    shared: bool

    def _proposals(self, record: Record, inputs: dict[str, Any], ours: Features) -> list[Proposals]:
        if self.shared:
            return self.tfa.encode([{**inputs, "cells": ours.cells.permute(2, 0, 1)}])
        return self.tfa.encode([self.tfa.mapper(record)])

    def _detect(self, record: Record, inputs: dict[str, Any]) -> list[Tensor]:
        ours = self.starnet.encode([inputs])
        theirs = self._proposals(record, inputs, ours[0])
        outputs = [
            *(self.starnet.detect(ours, fitted) for fitted in self.supports),
            *(self.tfa.detect(theirs, head) for head in self.heads),
        ]
        return [_packed(output["instances"]) for [output] in outputs]

    @torch.no_grad()
    def detections(
        self, records: Sequence[Record], folder: Path, fingerprint: str
    ) -> Iterator[tuple[Record, list[Instances]]]:
        """Each photo's finds: StarNet's in every trial, then TFA's.

        `fingerprint` stands for the models and the supports.
        """
        paths = set()
        with progress(len(records), "Scoring") as bar:
            for chunk in batches(records, _PHOTOS_PER_FILE):
                key = digest(fingerprint, [stamp(record["file_name"]) for record in chunk])
                paths.add(path := folder / f"{key}.detections")
                if not path.is_file():
                    inputs = prefetched(self.starnet.mapper, chunk, 2)
                    save_tensors(path, {"photos": list(map(self._detect, chunk, inputs))})
                for record, finds in zip(chunk, load_tensors(path)["photos"]):
                    yield record, [_unpacked(rows, record) for rows in finds]
                bar.update(len(chunk))
        for stale in set(folder.glob("*.detections")) - paths:
            stale.unlink()

    @torch.no_grad()
    def seconds_per_photo(self, records: Sequence[Record]) -> list[float]:
        """StarNet's and TFA's, each by itself, from the file to the boxes of the last trial."""

        def timed(model: Any, fitted: object) -> float:
            def run(record: Record) -> None:
                model.detect(model.encode([model.mapper(record)]), fitted)

            run(records[0])
            return seconds(lambda: list(map(run, records)))[1] / len(records)

        return [timed(self.starnet, self.supports[-1]), timed(self.tfa, self.heads[-1])]


def seconds(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return run(), time.perf_counter() - start
