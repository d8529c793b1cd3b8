"""`report.html`: photos with their boxes and evidence, the supports, and a way to correct both."""

import base64
import hashlib
import io
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.mapper import PHOTO_SIDE
from ..data.supports import CORRECTIONS
from ..data.videos import frame_name
from ..folder import OutputFolder
from ..modeling.fitting import Fitted
from ..modeling.photo import Photo
from ..modeling.structures import Evidence
from .labels import Result, json_array

REPORT_FILES = ("report.html", "report_files")
#: The slider reaches this far below the threshold, as a share of it.
_BELOW_THRESHOLD = 0.4
_PARTS = Path(__file__).parents[1] / "assets" / "report"
_SCRIPTS = ("drawing.js", "edits.js", "editor.js", "lists.js")


def _rounded(box: Iterable[float]) -> list[float]:
    return [round(float(corner), 2) for corner in box]


def _heatmap(evidence: Evidence, size: Sequence[int]) -> dict[str, Any] | None:
    """The cells that had a say, and the box in the photo's pixels that they cover."""
    values = evidence.cells.cpu().numpy()
    levels = (values * (255 / max(values.max(), 1e-20))).astype(np.uint8)
    rows, columns = levels.nonzero()
    if not len(rows):
        return None
    span = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]])
    start, end = np.reshape(evidence.place, (2, 2))
    box = (start + span / levels.shape[::-1] * (end - start)) * size[::-1]
    levels = levels[slice(*span[:, 1]), slice(*span[:, 0])]
    text = base64.b64encode(levels.tobytes()).decode()
    return {
        "rows": len(levels),
        "columns": levels.shape[1],
        "levels": text,
        "box": _rounded(box.flat),
    }


def _sharp_copy(photo: Photo) -> bytes:
    """As sharp as what the model saw, so that it can be drawn on."""
    side = max(PHOTO_SIDE, *(max(shape) for shape, _, _ in photo.views))
    image, buffer = photo.decode(side), io.BytesIO()
    image.reduce(max(1, max(image.size) // side)).save(buffer, "JPEG", quality=82, comment=b"")
    return buffer.getvalue()


class Report:
    def __init__(
        self, folder: OutputFolder, fitted: Fitted, min_score: float, short: Callable[[str], str]
    ) -> None:
        """`short` gives the name that a photo's file has in the report."""
        self._folder, self._fitted, self._min_score, self._short = folder, fitted, min_score, short
        self.lowest_score = math.floor(100 * min_score * _BELOW_THRESHOLD + 1e-9) / 100

    def _copy(self, content: bytes, suffix: str = ".jpg") -> str:
        name = f"report_files/{hashlib.sha256(content).hexdigest()[:20]}{suffix}"
        if not (self._folder.path / name).exists():
            self._folder.write(name, content)
        return name

    def result(self, file: str, photo: Photo, output: dict[str, Any], shown: bool = True) -> Result:
        """A photo's detections from `lowest_score` up, in plain values. One that is to be `shown`
        gets their evidence, and a copy.
        """
        found = output["instances"]
        fields = (
            found.pred_classes.tolist(),
            found.scores.tolist(),
            found.pred_boxes.tensor.tolist(),
        )
        detections = [
            {
                "label": label,
                "score": float(f"{score:.5g}"),
                "box": _rounded(box),
                "evidence": _heatmap(evidence, photo.size) if shown else None,
            }
            for label, score, box, evidence in zip(*fields, output["evidence"])
            if score >= self.lowest_score
        ]
        size = {"height": photo.size[0], "width": photo.size[1]}
        copy = self._copy(_sharp_copy(photo)) if shown else ""
        return {"file": file, **size, "copy": copy, "detections": detections}

    def _supports(self) -> list[list[dict[str, Any]]]:
        """A photo of several classes shows all their objects, as correcting it replaces them."""
        pairs = [
            list(zip(*own)) for own in zip(self._fitted.examples.classes, self._fitted.located)
        ]
        boxes: dict[str, list[dict[str, Any]]] = {}
        for label, own in enumerate(pairs):
            for photo, find in own:
                corners = find.objects.boxes[find.objects.weights > 0] * torch.tensor(
                    photo.size[::-1] * 2
                )
                found = ({"label": label, "box": _rounded(box)} for box in corners)
                boxes.setdefault(photo.digest, []).extend(found)
        return [
            [
                {
                    "file": photo.name,
                    "height": photo.size[0],
                    "width": photo.size[1],
                    "copy": self._copy(photo.jpeg),
                    "support": photo.digest,
                    "doubtful": find.doubtful,
                    "detections": boxes[photo.digest],
                }
                for photo, find in own
            ]
            for own in pairs
        ]

    def write(
        self,
        classes: Sequence[str],
        results: Iterable[Result],
        notes: Sequence[str] = (),
        tables: Sequence[Sequence[Sequence[str]]] = (),
        warnings: dict[int, str] | None = None,
        plot: bytes = b"",
    ) -> Path:
        """A table has its header first. `warnings` stand above a class's supports."""
        summary = {
            "classes": classes,
            "supports": (supports := self._supports()),
            "min_score": self._min_score,
            "lowest_score": self.lowest_score,
            "notes": notes,
            "tables": tables,
            "warnings": warnings or {},
            "plot": self._copy(plot, ".png") if plot else "",
            "corrections": CORRECTIONS,
        }
        used = {summary["plot"], *(photo["copy"] for photos in supports for photo in photos)}

        def photos() -> Iterator[Result]:
            for result in (result for result in results if result["copy"]):
                used.add(result["copy"])
                name = self._short(result["file"])
                frame = result.get("frame")
                yield {**result, "file": name if frame is None else frame_name(name, frame)}

        def page() -> Iterator[str]:
            before, after = (_PARTS / "page.html").read_text(encoding="utf-8").split("@DATA@")
            yield before
            # With no "<" in the data, no name can end the script element.
            for piece in chain(
                [json.dumps(summary)[:-1], ', "photos": '], json_array(photos()), "}"
            ):
                yield piece.replace("<", "\\u003c")
            scripts = ((_PARTS / name).read_text(encoding="utf-8") for name in _SCRIPTS)
            yield after.replace("@SCRIPT@", "\n".join(scripts))

        with self._folder.together():
            path = self._folder.write("report.html", page())
            self._folder.clear("report_files", keep=used)
        return path
