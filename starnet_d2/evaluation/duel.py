"""StarNet and TFA on the same photos, with the detections kept so that a run can continue."""

import base64
import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances

from ..data.records import Record
from ..journal import Journal
from ..modeling import StarNet
from ..modeling.fitting import Fitted
from ..modeling.photo import Photo
from ..streams import prefetched, progress
from ..tfa import TFA
from ..tfa.model import Head, Proposals


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def _packed(found: Instances) -> str:
    columns = found.pred_boxes.tensor, found.scores[:, None], found.pred_classes[:, None]
    rows = torch.cat([column.cpu().float() for column in columns], 1)
    return base64.b64encode(rows.numpy().tobytes()).decode()


def _unpacked(text: str, record: Record) -> Instances:
    rows = torch.tensor(np.frombuffer(base64.b64decode(text), np.float32)).view(-1, 6)
    size = record["height"], record["width"]
    return Instances(
        size, pred_boxes=Boxes(rows[:, :4]), scores=rows[:, 4], pred_classes=rows[:, 5].long()
    )


def same_backbone(ours: CfgNode, theirs: CfgNode) -> bool:
    keys = [("BACKBONE", "NAME"), ("DINOV2", "NAME"), ("DINOV2", "WEIGHTS")]
    return (
        ours.MODEL.BACKBONE.NAME == "DINOv2"
        and all(ours.MODEL[node][key] == theirs.MODEL[node][key] for node, key in keys)
        and all(ours.INPUT[k] == theirs.INPUT[k] for k in ("SIZE", "KEEP_ASPECT", "SIZE_MULTIPLE"))
    )


@dataclass(frozen=True)
class Duel:
    """For each draw, StarNet's supports without boxes; the same with boxes; and TFA's head."""

    starnet: StarNet
    supports: Sequence[Fitted]
    tfa: TFA
    heads: Sequence[Head]
    #: Whether one pass of the backbone serves both.
    shared: bool

    def _proposals(self, record: Record, inputs: dict[str, Any], ours: Photo) -> list[Proposals]:
        if self.shared:
            model = self.starnet
            [[view, *_]] = model.views([ours], [model.mapper.long_side], model.decoder)
            if view.features.cells.shape[0] * model.mapper.multiple == inputs["image"].shape[1]:
                return self.tfa.encode([{**inputs, "cells": view.features.cells.permute(2, 0, 1)}])
        return self.tfa.encode([self.tfa.mapper(record)])

    def _detect(self, record: Record, inputs: dict[str, Any]) -> list[str]:
        ours = self.starnet.encode([inputs])
        theirs = self._proposals(record, inputs, ours[0])
        outputs = [
            *(self.starnet.detect(ours, fitted) for fitted in self.supports),
            *(self.tfa.detect(theirs, head) for head in self.heads),
        ]
        return [_packed(output["instances"]) for [output] in outputs]

    @torch.no_grad()
    def detections(
        self, records: Sequence[Record], journal: Journal
    ) -> Iterator[tuple[Record, list[Instances]]]:
        """Each photo's finds: with each of StarNet's supports, then with each of TFA's heads."""
        files = [record["file_name"] for record in records]
        journal.drop_other_runs()
        done = journal.places(files)
        waiting = [record for record in records if record["file_name"] not in done]
        with progress(len(waiting), "Scoring") as bar:
            for record, inputs in zip(waiting, prefetched(self.starnet.mapper, waiting, 2)):
                journal.add(record["file_name"], self._detect(record, inputs))
                bar.update()
        for record, finds in zip(
            records, journal.read(journal.places(files).values()), strict=True
        ):
            yield record, [_unpacked(text, record) for text in finds]

    @torch.no_grad()
    def seconds_per_photo(self, records: Sequence[Record]) -> list[float]:
        """The three methods', each by itself, from the file to the boxes of the last draw."""

        def timed(model: Any, fitted: object) -> float:
            def run(record: Record) -> None:
                model.detect(model.encode([model.mapper(record)]), fitted)

            run(records[0])
            return seconds(lambda: list(map(run, records)))[1] / len(records)

        ours = self.supports[len(self.heads) - 1], self.supports[-1]
        return [*(timed(self.starnet, one) for one in ours), timed(self.tfa, self.heads[-1])]


def seconds(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return run(), time.perf_counter() - start
