"""A detector as one ONNX file, traced through the modules that it runs in PyTorch."""

import hashlib
import io
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError, optional
from ..modeling import StarNet
from ..modeling.decoders.votes import VoteDecoder
from ..modeling.scale import Plan
from ..modeling.scorers.prototype import PrototypeScorer
from ..modeling.structures import WHOLE, View, grid_of

OPSET = 18
_OUTPUTS = {name: {0: "finds"} for name in ("boxes", "scores", "classes")}


class _Portable(nn.Module):
    def __init__(self, model: StarNet, min_score: float) -> None:
        super().__init__()
        decoder, scorer = model.fitted.decoder, model.scorer
        if not (
            type(model) is StarNet
            and isinstance(decoder, VoteDecoder)
            and isinstance(scorer, PrototypeScorer)
        ):
            raise InputError(
                "Only the pretrained detector can be exported, and this one has another scorer or "
                "decoder. Make it without ResNet-12's --weights."
            )
        self.model, self.decoder, self.scorer, self.min_score = model, decoder, scorer, min_score

    def _rated(self, images: Tensor, places: Tensor, sought: Tensor) -> list[Tensor]:
        features = self.model.batch_features(images)
        assert features.layers is not None
        view = View(places[:, None], features, self.decoder.candidates(features.layers))
        maps = self.scorer.heat(features.cells, self.model.fitted.value)
        return [part.flatten(0, 1) for part in self.decoder.rated(maps * sought, view)]

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model, mapper, extent = self.model, self.model.mapper, grid_of(image)
        size = extent[1:3].double()
        scale = model.fitted.scale
        plan, pixels = Plan.of(mapper, size, scale.side(size)), image.permute(2, 0, 1)[None].float()

        def resized(shape: Tensor) -> Tensor:
            sides: Any = [shape.long()[0], shape.long()[1]]
            return F.interpolate(pixels, sides, mode="bicubic", antialias=True).clamp(0, 255)

        window: Any = plan.window.long()
        rows, columns = (
            plan.corners[:, axis, None].long() + torch.arange(window[axis]) for axis in (0, 1)
        )
        windows = resized(plan.shape)[0].permute(1, 2, 0)[rows[:, :, None], columns[:, None]]
        boxes, raw = self._rated(
            windows.permute(0, 3, 1, 2), plan.places, scale.sought_closely(size)
        )
        # In place of a branch: an overview that is not needed is tiny, and counts for nothing.
        needed = plan.overview[0] > 0
        overview = resized(plan.overview.clamp(min=2 * mapper.multiple))
        large, their_raw = self._rated(overview, torch.tensor([WHOLE]), torch.ones(()))
        boxes, raw = torch.cat([large, boxes]), torch.cat([their_raw * needed, raw])
        kept, scores, classes = self.decoder.chosen(
            boxes, raw, model.fitted.midpoints, self.min_score
        )
        return boxes[kept] * extent, scores, classes


def _sides(g: Any, x: Any, axes: list[int]) -> Any:
    return g.op("Gather", g.op("Shape", x), g.op("Constant", value_t=torch.tensor(axes)))


def _resize(g: Any, x: Any, size: Any, *_: Any) -> Any:
    """As Pillow and PyTorch do it."""
    sides = g.op("Concat", _sides(g, x, [0, 1]), size, axis_i=0)
    absent = g.op("Constant", value_t=torch.zeros(0))
    settings = {"mode_s": "cubic", "antialias_i": 1, "cubic_coeff_a_f": -0.5}
    return g.op("Resize", x, absent, absent, sides, exclude_outside_i=1, **settings)


def _descending(g: Any, x: Any, *_: Any) -> Any:
    """Every sort of ours is stable, descending and along the last axis, as TopK is."""
    return g.op("TopK", x, _sides(g, x, [-1]), outputs=2)[1]


#: The operators that the exporter lacks.
_OPERATORS: dict[str, Any] = {
    "aten::_upsample_bicubic2d_aa": _resize,
    "aten::argsort": _descending,
    "aten::asinh": lambda g, x: g.op("Asinh", x),
}


def onnx_bytes(model: StarNet, classes: Sequence[str], min_score: float) -> bytes:
    """`model` is in float32, on the CPU. The tracing exporter is used, as it takes sizes that
    depend on the data, such as the number of windows.
    """
    onnx = optional("onnx", "export", "An export")
    portable, buffer = _Portable(model, min_score).eval(), io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        for name, symbolic in _OPERATORS.items():
            torch.onnx.register_custom_op_symbolic(name, symbolic, OPSET)
        try:
            torch.onnx.export(
                portable,
                (torch.zeros(60, 200, 3, dtype=torch.uint8),),
                buffer,  # type: ignore[arg-type]
                input_names=["image"],
                output_names=list(_OUTPUTS),
                dynamic_axes={"image": {0: "height", 1: "width"}, **_OUTPUTS},
                opset_version=OPSET,
                dynamo=False,
            )
        finally:
            for name in _OPERATORS:
                torch.onnx.unregister_custom_op_symbolic(name, OPSET)
    graph = onnx.load_from_string(buffer.getvalue())
    for node in graph.graph.node:
        node.doc_string = ""  # It may name the source's files.
    onnx.helper.set_model_props(graph, {"classes": json.dumps(list(classes))})
    content = graph.SerializeToString()
    return content + _seal(onnx, content)


def _seal(onnx: Any, content: bytes) -> bytes:
    """A checksum among the metadata. Messages that follow one another are read as one."""
    seal = onnx.ModelProto()
    onnx.helper.set_model_props(seal, {"sha256": hashlib.sha256(content).hexdigest()})
    return seal.SerializeToString()


def is_intact_export(path: Path) -> bool:
    onnx = optional("onnx", "export", "An export")
    content, size = path.read_bytes() if path.is_file() else b"", len(_seal(onnx, b""))
    return content[-size:] == _seal(onnx, content[:-size])
