"""The vote head: each cell's guess at the box of the object that it lies on, whatever its class."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from ..masks import cell_centres
from ..products import dot_products

_WIDTH = 160
_DILATIONS = (1, 2, 4, 8, 2, 1)
_NEIGHBOURS = [(x * d, y * d) for d in (1, 2, 4) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]
_QUANTILES = (0.03, 0.2, 0.8, 0.97)
_SHARPNESS = 8.0
# A cell's own features tell its class. Dropping them leaves the head to rely on likeness.
_CHANNEL_DROPOUT, _CELL_DROPOUT = 0.5, 0.25


class Votes(NamedTuple):
    boxes: Tensor  # (B, N, 4), in cells
    fit: Tensor  # (B, N): the logit of the IoU that the vote expects, if the cell is on an object
    objectness: Tensor  # (B, N): the logit that it is


class Targets(NamedTuple):
    boxes: Tensor  # (B, N, 4): the box of each cell's object, or zeros
    shares: Tensor  # (B, N): one over the number of that object's cells, or 0
    trust: Tensor  # (B, N): how much it counts that the cell is, or is not, on an object


def _surroundings(layers: Tensor, rows: int, columns: int) -> Tensor:
    """(B, N, L * 33) numbers that know no class, from (B, N, L, D) features.

    In each layer: a cell's likeness to 24 neighbours, and how many cells are like it, and where.
    """
    units = F.normalize(layers - layers.mean(1, keepdim=True), dim=-1).transpose(1, 2)
    likeness = dot_products(*[units.flatten(0, 1)] * 2).view(*units.shape[:3], -1)
    centres = cell_centres(rows, columns, layers.device)
    x, y = (centres.long()[:, None] + torch.tensor(_NEIGHBOURS, device=layers.device)).unbind(2)
    inside = (x >= 0) & (y >= 0) & (x < columns) & (y < rows)
    index = ((y * columns + x) * inside).expand(*likeness.shape[:2], *inside.shape)
    near = likeness.gather(3, index) * inside
    alike = likeness.sub_(1).mul_(_SHARPNESS).exp_()
    levels = centres.new_tensor(_QUANTILES)[:, None]
    layout = []
    for own, count in zip(centres.unbind(1), (columns, rows)):
        strips = own.long()[:, None] == torch.arange(count, device=own.device)
        mass = (alike @ strips.to(alike.dtype)).float() + 1e-5
        total = mass.sum(-1, keepdim=True)
        mass = (mass / total)[..., None, :]
        places = ((levels - mass.cumsum(-1) + mass) / (mass + 1e-4)).clamp(0, 1).sum(-1)
        layout.append((places - own[:, None]).asinh() / 2)
    return torch.cat([near.float(), *layout, total.log() / 3], -1).transpose(1, 2).flatten(2)


class _Block(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH // 2), nn.GELU())
        self.conv = nn.Conv2d(_WIDTH // 2, _WIDTH // 2, 3, padding=dilation, dilation=dilation)
        self.widen = nn.Linear(_WIDTH // 2, _WIDTH)
        nn.init.zeros_(self.widen.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.widen(F.gelu(self.conv(self.narrow(x).movedim(3, 1))).movedim(1, 3))


class VoteHead(nn.Module):
    def __init__(self, layers: int, channels: int) -> None:
        super().__init__()
        described = layers * (len(_NEIGHBOURS) + 2 * len(_QUANTILES) + 1)
        #: In cells, on each side of a vote. People box objects more loosely than scenes do.
        self.margin = 0.0
        self.cell = nn.Linear(layers * channels, _WIDTH)
        self.surroundings = nn.Sequential(
            nn.Linear(described, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH)
        )
        self.blocks = nn.Sequential(*map(_Block, _DILATIONS))
        self.output = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 6))

    @staticmethod
    @torch.no_grad()
    def describe(layers: Tensor) -> tuple[Tensor, Tensor]:
        """The head's two inputs, from (B, H, W, L, D). No weight has a part in them."""
        layers = F.layer_norm(layers, [int(layers.shape[-1])]).to(layers.dtype)
        with torch.autocast(layers.device.type, enabled=False):
            around = _surroundings(layers.flatten(1, 2), *layers.shape[1:3])
        return layers.flatten(3), around.reshape(*layers.shape[:3], -1).to(layers.dtype)

    def forward(self, cells: Tensor, around: Tensor) -> Votes:
        with torch.autocast(cells.device.type, torch.bfloat16, cells.dtype == torch.bfloat16):
            if self.training:
                kept = F.dropout(torch.ones_like(cells[:, :1, :1]), _CHANNEL_DROPOUT)
                shown = torch.rand(len(cells), 1, 1, 1, device=cells.device) > _CELL_DROPOUT
                own = self.cell(cells * kept) * shown
            else:
                own = self.cell(cells)
            outputs = self.output(self.blocks(own + self.surroundings(around)))
        outputs = outputs.flatten(1, 2).float()
        centres = cell_centres(cells.shape[1], cells.shape[2], cells.device)
        # A cell's centre may lie just outside an object that is smaller than it.
        reach = outputs[..., :4].clamp(max=5).exp() + (self.margin - 0.25)
        boxes = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], -1)
        return Votes(boxes, outputs[..., 4], outputs[..., 5])


def vote_losses(votes: Votes, targets: Targets) -> dict[str, Tensor]:
    """Weights grow with the root of an object's size, and of a picture's count of objects."""
    weights = targets.shares.sqrt()
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-6).sqrt()
    weights = weights / weights.sum().clamp(min=1e-6)
    boxes = torch.cat(
        [votes.boxes[..., :2], votes.boxes[..., 2:].maximum(votes.boxes[..., :2])], -1
    )
    low, high = (
        boxes[..., :2].maximum(targets.boxes[..., :2]),
        boxes[..., 2:].minimum(targets.boxes[..., 2:]),
    )
    shared = (high - low).clamp(min=0).prod(-1).detach()
    areas = sum((b[..., 2:] - b[..., :2]).prod(-1) for b in (boxes.detach(), targets.boxes))
    logistic, trust = F.binary_cross_entropy_with_logits, targets.trust
    return {
        "loss_box": 2 * (weights * generalized_box_iou_loss(boxes, targets.boxes)).sum(),
        "loss_fit": logistic(votes.fit, shared / (areas - shared + 1e-6), weights, reduction="sum"),
        "loss_objectness": logistic(
            votes.objectness,
            (targets.shares > 0).float(),
            trust / trust.sum().clamp(min=1e-6),
            reduction="sum",
        ),
    }
