"""An episode from a batch of Detectron2's own training loader."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from ..errors import InputError
from .episodes import Episode
from .mapper import EpisodeMapper, Inputs


def _labels(inputs: Inputs) -> list[int]:
    """Of `instances`, the classes alone are read."""
    if "labels" in inputs:
        return list(inputs["labels"])
    return inputs["instances"].gt_classes.unique().tolist() if "instances" in inputs else []


def batch_episode(
    batch: Sequence[Inputs], images: Sequence[Image.Image], mapper: EpisodeMapper
) -> Inputs:
    """Each class there gets a support and a query: two of its photos, or two crops of one."""
    records = [
        {"photo": image, "labels": _labels(one), "unsure_labels": one.get("unsure_labels", [])}
        for one, image in zip(batch, images)
    ]
    classes = sorted({label for record in records for label in record["labels"]})
    if not classes:
        raise InputError("A batch has no labels. Give records `labels` or `annotations`.")
    showing = [[record for record in records if label in record["labels"]] for label in classes]
    ways = list(range(len(classes)))
    episode = Episode(
        classes, [own[0] for own in showing], ways, [own[-1] for own in showing], ways
    )
    return mapper(episode, np.random.default_rng(int(torch.randint(2**31, ()))))
