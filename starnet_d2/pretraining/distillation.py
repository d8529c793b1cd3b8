"""Teaching a small backbone to give the cells that DINOv2 gives."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save
from torch import Tensor, nn

from ..data.mapper import image_tensor
from ..data.photos import read_photo
from ..files import atomic_open
from ..modeling import StarNet
from ..modeling.precision import pixels_per_batch
from ..streams import batches, grouped, prefetched, progress

#: The teacher sees photos at this long side, and this many of its cells are kept along each side.
_TEACHER_SIDE, _KEPT_CELLS = 308, 20
_PHOTOS_PER_FILE = 256


class Lessons(NamedTuple):
    """Photos and the teacher's cells, both stretched to squares."""

    photos: Tensor  # (N, 3, S, S) levels
    cells: Tensor  # (N, D, L, L)
    aspects: Tensor  # (N,): width over height


@torch.no_grad()
def lessons_from(teacher: StarNet, files: Sequence[str], side: int, store: Path) -> Lessons:
    """What has been encoded is kept in `store`, so that a run can continue."""

    def read(file: str) -> tuple[Tensor, Tensor, Tensor]:
        image, size = read_photo(file, lambda _: (_TEACHER_SIDE, _TEACHER_SIDE))
        shown = image_tensor(image.resize(teacher.mapper.shape(size, _TEACHER_SIDE)[::-1]))
        return image_tensor(image.resize((side, side))), shown, torch.tensor(size[1] / size[0])

    def encode(shown: list[Tensor]) -> Tensor:
        cells = teacher.scorer.embed(teacher.batch_features(torch.stack(shown)).cells)
        return F.interpolate(cells.movedim(3, 1), _KEPT_CELLS, mode="bilinear").half().cpu()

    most = pixels_per_batch(teacher.device.type)
    parts = []
    with progress(len(files), "Teacher") as bar:
        for batch in batches(files, _PHOTOS_PER_FILE):
            path = store / f"{hashlib.sha256(ascii((side, batch)).encode()).hexdigest()[:24]}"
            if not path.is_file():
                photos, shown, aspects = zip(*prefetched(read, batch, 16))
                cells = grouped(shown, lambda image: image.shape[1:], encode, most)
                made = (torch.stack(list(part)) for part in (photos, cells, aspects))
                with atomic_open(path) as file:
                    file.write(save(dict(zip(Lessons._fields, made))))
            parts.append(Lessons(**load_file(path)))
            bar.update(len(batch))
    return Lessons(*map(torch.cat, zip(*parts)))


def random_photos(count: int, size: int, seed: int, step: int, rank: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng([seed, step, rank]).integers(count, size=size))


def _uniform(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape)


def _crops(aspects: Tensor) -> Tensor:
    """(B, 2, 3) maps to nearly square parts of photos, flipped and a little turned."""
    count = len(aspects)
    ratio = (_uniform(-0.25, 0.25, count).exp() / aspects).sqrt()
    extent = (_uniform(0.5, 1.1, count, 1) * torch.stack([ratio, 1 / ratio], 1)).clamp(max=1)
    angle = _uniform(-1, 1, count) ** 3 * math.pi / 12
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    turn[:, :, 0] *= _uniform(-1, 1, count, 1).sign()
    shift = _uniform(-1, 1, count, 2) * (1 - extent)
    return torch.cat([extent[..., None] * turn, shift[..., None]], 2)


def _cropped(pictures: Tensor, crops: Tensor, side: int) -> Tensor:
    grid = F.affine_grid(crops.to(pictures.device), [len(crops), 1, side, side], False)
    return F.grid_sample(pictures.float(), grid, padding_mode="reflection", align_corners=False)


def _tinted(views: Tensor) -> Tensor:
    def each(low: float, high: float, channels: int = 1) -> Tensor:
        return _uniform(low, high, len(views), channels, 1, 1).to(views.device)

    views = views.mean(1, keepdim=True).lerp(views, each(0.5, 1.4))
    return (((views - 115) * each(0.75, 1.25) + each(95, 135)) * each(0.94, 1.06, 3)).clamp(0, 255)


class Distillation(nn.Module):
    """A step takes photos' numbers, and crops each photo and its cells alike. The loss is the
    cosine to the teacher's cells on their principal axes.
    """

    def __init__(self, student: StarNet, lessons: Lessons, side: int) -> None:
        """The student sees squares of `side`."""
        super().__init__()
        self.student, self.side = student, side
        [shape] = student.backbone.output_shape().values()
        sample = lessons.cells[:, :, 2::4, 2::4].movedim(1, 3).flatten(0, 2).double()
        axes = torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -shape.channels :].float()
        cells = [(part.float().movedim(1, 3) @ axes).half() for part in lessons.cells.split(64)]
        lessons = lessons._replace(cells=torch.cat(cells).movedim(3, 1))
        self.photos, self.cells = (part.to(student.device) for part in lessons[:2])
        self.aspects = lessons.aspects

    def forward(self, numbers: Tensor) -> dict[str, Tensor]:
        crops = _crops(self.aspects[numbers])
        views = _tinted(_cropped(self.photos[numbers], crops, self.side))
        cells = self.student.batch_features(views).cells.float()
        targets = _cropped(self.cells[numbers], crops, cells.shape[1]).movedim(1, 3)
        return {"loss_cosine": 1 - F.cosine_similarity(cells, targets, dim=-1).mean()}
