"""`report.html`: photos with their boxes, the evidence for each, and the supports."""

import base64
import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from PIL import Image

from ..folder import OutputFolder
from ..modeling import StarNet
from ..modeling.evidence import Explainer
from ..modeling.scorers.star import star_head_from_config
from ..modeling.structures import Features, Fitted
from .labels import Result, json_array

REPORT_FILES = ("report.html", "report_files")
#: The slider reaches this far below the threshold, as a share of it.
BELOW_THRESHOLD = 0.4
_THUMBNAIL_SIDE = 560
_TEMPLATE = Path(__file__).parents[1] / "assets" / "report.html"


def _heatmap(heat: torch.Tensor) -> dict[str, Any]:
    values = heat.numpy()
    levels = (values * (255 / max(values.max(), 1e-20))).astype(np.uint8)
    text = base64.b64encode(levels.tobytes()).decode()
    return {"rows": levels.shape[0], "columns": levels.shape[1], "levels": text}


class Report:
    def __init__(
        self,
        folder: OutputFolder,
        cfg: CfgNode,
        model: StarNet,
        fitted: Fitted,
        min_score: float,
        short: Callable[[str], str],
    ) -> None:
        """`short` gives the name that a photo's file has in the report."""
        self._short = short
        self._folder, self._model, self._fitted = folder, model, fitted
        self._min_score = min_score
        self.lowest_score = min_score * BELOW_THRESHOLD
        self._explainer = Explainer(
            star_head_from_config(cfg),
            lambda cells: model.scorer.embed(cells, fitted.value),
            fitted,
            model.scorer.locate(fitted.examples, fitted.value),
        )

    def _thumbnail(self, image: Image.Image) -> str:
        buffer = io.BytesIO()
        small = image.reduce(-(-max(image.size) // _THUMBNAIL_SIDE))
        small.save(buffer, "JPEG", quality=80, comment=b"")
        name = f"report_files/{hashlib.sha256(buffer.getvalue()).hexdigest()[:20]}.jpg"
        if not (self._folder.path / name).exists():
            self._folder.write(name, buffer.getvalue())
        return name

    @torch.no_grad()
    def result(self, file: str, photo: Features, found: Instances) -> Result:
        """A photo's detections from `lowest_score` up, with their evidence, in plain values."""
        found = found[found.scores >= self.lowest_score]
        photo = self._model.sized_for(photo, self._fitted)
        assert photo.image is not None
        fields = (
            found.pred_classes.tolist(),
            found.scores.tolist(),
            found.pred_boxes.tensor.tolist(),
        )
        detections = [
            {
                "label": label,
                "score": float(f"{score:.5g}"),
                "box": [round(corner, 2) for corner in box],
                "evidence": {
                    "support": evidence.support,
                    "on_query": _heatmap(evidence.on_query),
                    "on_support": _heatmap(evidence.on_support),
                },
            }
            for label, score, box, evidence in zip(*fields, self._explainer(photo, found))
        ]
        size = {"height": photo.size[0], "width": photo.size[1]}
        return {
            "file": file,
            **size,
            "thumbnail": self._thumbnail(photo.image),
            "detections": detections,
        }

    def _supports(self) -> list[list[dict[str, Any]]]:
        return [
            [
                {
                    "file": photo.name,
                    "height": photo.size[0],
                    "width": photo.size[1],
                    "thumbnail": self._thumbnail(photo.open()),
                    "box": (find.box * torch.tensor(photo.size[::-1] * 2)).round().tolist(),
                    "object": _heatmap(find.heat),
                }
                for photo, find in zip(photos, finds)
            ]
            for photos, finds in zip(self._fitted.examples.classes, self._explainer.located)
        ]

    def write(
        self,
        classes: Sequence[str],
        results: Iterable[Result],
        notes: Sequence[str] = (),
        figures: Sequence[Sequence[str]] = (),
        warnings: dict[int, str] | None = None,
    ) -> Path:
        """`figures` is a table with its header first; `warnings` stand above a class's supports."""
        supports = self._supports()
        used = {photo["thumbnail"] for photos in supports for photo in photos}
        summary = {
            "classes": classes,
            "supports": supports,
            "min_score": self._min_score,
            "lowest_score": self.lowest_score,
            "notes": notes,
            "figures": figures,
            "warnings": warnings or {},
        }

        def photos() -> Iterator[Result]:
            for result in results:
                used.add(result["thumbnail"])
                yield {**result, "file": self._short(result["file"])}

        def page() -> Iterator[str]:
            before, after = _TEMPLATE.read_text(encoding="utf-8").split("@DATA@")
            yield before
            # With no "<" in the data, no name can end the script element.
            for piece in chain(
                [json.dumps(summary)[:-1], ', "photos": '], json_array(photos()), "}"
            ):
                yield piece.replace("<", "\\u003c")
            yield after

        with self._folder.together():
            path = self._folder.write("report.html", page())
            self._folder.clear("report_files", keep=used)
        return path
