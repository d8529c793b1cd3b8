"""From boxes to the cells that lie on their objects."""

import torch
from torch import Tensor
from torchvision.ops import box_iou

from .structures import View

#: A candidate with this IoU is the same object, so that its voters are the object's cells.
SAME_OBJECT = 0.5


def cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """(N, 2): x and y, in cells."""
    cells = torch.arange(rows * columns, device=device)
    return torch.stack([cells % columns, cells // columns], 1) + 0.5


def object_masks(view: View, boxes: Tensor) -> Tensor:
    """(B, N), from 0 to 1, for boxes in the view: a matching candidate's voters, or else an oval.

    An object smaller than a cell still gets the cell that it lies in.
    """
    rows, columns = view.features.cells.shape[:2]
    boxes = boxes.to(view.candidates.boxes)
    corners = boxes.view(-1, 2, 2) * boxes.new_tensor([columns, rows])
    offsets = cell_centres(rows, columns, boxes.device) - corners.mean(1, keepdim=True)
    offsets = offsets.abs() / (corners.diff(dim=1) / 2).clamp(min=0.55)
    inside = offsets.amax(2) <= 1
    ovals = (1.5 - offsets.square().sum(2)).clamp(0, 1)
    overlaps, best = box_iou(boxes, view.candidates.boxes).max(1)
    voters = view.candidates.voters[best].float()
    voters = (2 * voters / voters.amax(1, keepdim=True)).clamp(max=1) * inside
    matched = (overlaps > SAME_OBJECT) & voters.any(1)
    return torch.where(matched[:, None], voters, ovals * inside)
