"""Objects in unlabelled photos: the tree's surest regions, with their outlines refined."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..errors import InputError
from ..files import atomic_open
from ..modeling import StarNet
from ..modeling.scorers.prototype import PrototypeScorer
from ..modeling.statistics import Prior
from ..streams import prefetched, progress
from .scenes import SceneMaker, Source, cut_out
from .tree import candidates, regions_of

#: About half of everyday photos have a region this sure, and four in five of those are one object.
_SURE = -6.35
_LEAST_AGREEMENT = 0.6
_WORKING_SIDE = 224
_SHORTLIST = 8
#: A group in a scene is drawn from this many cut-outs that are alike.
_ALIKE = 6


def surest(members: Tensor, odds: Tensor) -> list[int]:
    """Of (K, H, W) regions, best first, those that are sure, apart and not much cut off."""
    sides = members[:, 0], members[:, -1], members[:, :, 0], members[:, :, -1]
    borders = sum(side.any(1).int() for side in sides)
    rating = odds + 0.7 * members.float().mean((1, 2)).log()
    rating = torch.where(torch.as_tensor(borders) > 2, -torch.inf, rating)
    chosen: list[int] = []
    for index in rating.argsort(descending=True).tolist():
        if rating[index] > _SURE and not (members[chosen] & members[index]).any():
            chosen.append(index)
    return chosen


def outlined(pixels: np.ndarray, region: np.ndarray) -> np.ndarray:
    """A mask of pixels from a region of cells, by GrabCut. Empty where the two disagree."""
    size = pixels.shape[1::-1]
    soft = cv2.GaussianBlur(cv2.resize(region.astype("f"), size), (0, 0), 6)
    x, y, width, height = cv2.boundingRect((soft > 0.001).astype(np.uint8))
    place = np.s_[y : y + height, x : x + width]
    shrink = min(1, _WORKING_SIDE / max(width, height))
    crop, coarse = (
        cv2.resize(part[place], None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        for part in (pixels, soft)
    )
    states = np.array([cv2.GC_BGD, cv2.GC_PR_BGD, cv2.GC_PR_FGD, cv2.GC_FGD], np.uint8)
    labels = states[np.digitize(coarse, [0.05, 0.5, 0.995])]
    mask = np.zeros(soft.shape, bool)
    if min((coarse < 0.5).sum(), (coarse > 0.5).sum()) < 50:
        return mask
    cv2.setRNGSeed(0)
    models = np.zeros((1, 65)), np.zeros((1, 65))
    cv2.grabCut(crop, labels, (0, 0, 1, 1), *models, 2, cv2.GC_INIT_WITH_MASK)
    count, parts = cv2.connectedComponents(labels % 2)
    largest = parts == 1 + np.bincount(parts.ravel(), minlength=count + 1)[1:].argmax()
    mask[place] = cv2.resize(cv2.blur(largest.astype("f"), (3, 3)), (width, height)) > 0.5
    return mask & ((mask & (soft > 0.5)).sum() > _LEAST_AGREEMENT * (mask | (soft > 0.5)).sum())


def _find_objects(
    model: StarNet, prior: Prior, file: str, pixels: np.ndarray
) -> dict[str, np.ndarray]:
    """`objects` as a `Source` has them, and `vectors` to compare them by."""
    cells, regions = regions_of(model, model.mapper({"file_name": file}))
    kept, odds = candidates(regions, prior.object_probability(cells).flatten(), cells.shape[:2])
    odds, best = odds.topk(min(_SHORTLIST, len(odds)))
    members = regions.members[kept[best]].float()
    vectors = F.normalize(members @ prior.whitener()(cells.flatten(0, 1)))
    grids = members.bool().unflatten(1, cells.shape[:2])
    objects, found = np.zeros(pixels.shape[:2], np.uint8), []
    for index in surest(grids, odds):
        if (mask := outlined(pixels, grids[index].numpy())).any():
            found.append(index)
            objects[mask] = len(found)
    return {"objects": objects, "vectors": vectors[found].half().numpy()}


def scene_maker(model: StarNet, files: Sequence[str], store: Path) -> SceneMaker:
    """Each photo's objects are kept in `store`, so that a run can continue. `model` is DINOv2's."""
    assert isinstance(model.scorer, PrototypeScorer)
    prior = model.scorer.prior

    def source(file: str) -> tuple[Source, np.ndarray]:
        photo = model.mapper({"file_name": file})["photo"]
        size = [round(side * model.mapper.long_side / max(photo.size)) for side in photo.size]
        pixels = np.array(photo.resize(size, Image.Resampling.BICUBIC))
        path = store / f"{hashlib.sha256(Path(file).read_bytes()).hexdigest()[:24]}.npz"
        if not path.is_file():
            found = _find_objects(model, prior, file, pixels)
            with atomic_open(path) as stored:
                np.savez_compressed(stored, allow_pickle=False, **found)
        with np.load(path) as stored:
            return Source(pixels, stored["objects"]), stored["vectors"]

    sources, cutouts, vectors = [], [], []
    with progress(len(files), "Cut-outs") as bar:
        for one, own in prefetched(source, files, 16):
            sources.append(one)
            sides = one.objects[0], one.objects[-1], one.objects[:, 0], one.objects[:, -1]
            for number, vector in enumerate(own, 1):
                if sum(number in side for side in sides) <= 1 and number in one.objects:
                    cutouts.append(cut_out(one, number))
                    vectors.append(torch.from_numpy(vector).float())
            bar.update()
    if not cutouts:
        raise InputError(f"No clear object was found in the {len(files)} photos. Give more.")
    stacked = torch.stack(vectors)
    alike = [
        (rows @ stacked.T).topk(min(_ALIKE, len(stacked))).indices for rows in stacked.split(1024)
    ]
    return SceneMaker(sources, cutouts, torch.cat(alike).numpy())
