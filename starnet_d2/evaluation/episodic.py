"""The paper's protocols: many small episodes, each with its own classes and supports."""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import pairwise_ioa
from detectron2.utils import comm

from ..data.episodes import Episode
from ..data.records import Record
from ..modeling import StarNet
from ..modeling.photo import Examples, Support
from ..streams import progress
from .encoding import read_supports
from .matching import Matches, average_precision, match_photo


def _in_ways(record: Record, episode: Episode) -> Record:
    ways = {label: way for way, label in enumerate(episode.classes)}
    objects = [o for o in record["annotations"] if o["category_id"] in ways]
    return {"annotations": [{**o, "category_id": ways[o["category_id"]]} for o in objects]}


def _run(
    model: StarNet, episode: Episode, photos: dict[str, Support], detect: bool
) -> tuple[float, list[Matches]]:
    classes: list[list[Support]] = [[] for _ in episode.classes]
    for record, way in zip(episode.supports, episode.support_labels):
        classes[way].append(photos[record["file_name"]])
    outputs = model.detect(
        [photos[r["file_name"]] for r in episode.queries], model.fit(Examples(classes)), detect
    )
    logits = torch.stack([output["logits"] for output in outputs]).numpy()
    right = np.where(episode.rivals(), logits, -np.inf).argmax(1) == episode.query_labels
    matches = []
    for record, output in zip(episode.queries, outputs) if detect else []:
        found, truth = output["instances"], _in_ways(record, episode)
        by_union = match_photo(found, truth, (0.3, 0.5))
        by_prediction = match_photo(found, truth, (2 / 3,), pairwise_ioa)
        outcomes = np.concatenate([by_union.outcomes, by_prediction.outcomes])
        matches.append(by_union._replace(outcomes=outcomes))
    return 100 * right.mean(), matches


@torch.no_grad()
def run_episodes(
    cfg: CfgNode, model: StarNet, groups: Sequence[Sequence[Episode]], detect: bool
) -> list[dict[str, float]]:
    """The figures of each group of episodes. Each photo is encoded once for all of them.

    `accuracy_95` is half the width of the 95% interval. AP ranks the detections of all of a
    group's episodes and classes together. `AP_IoP` asks that two thirds of a box lie on the object.
    """
    shares = [group[comm.get_rank() :: comm.get_world_size()] for group in groups]
    records = (r for share in shares for e in share for r in (*e.supports, *e.queries))
    photos = read_supports(cfg, model, records, "Encoding")
    results = []
    for share in shares:
        own = []
        with progress(len(share), "Episodes", "episode") as bar:
            for episode in share:
                own.append(_run(model, episode, photos, detect))
                bar.update()
        runs = [run for rank in comm.all_gather(own) for run in rank]
        accuracies = np.array([accuracy for accuracy, _ in runs])
        figures = {
            "accuracy": float(accuracies.mean()),
            "accuracy_95": float(1.96 * accuracies.std() / np.sqrt(len(runs))),
        }
        if detect:
            found = Matches.join(
                [matches for _, photos_matches in runs for matches in photos_matches]
            )
            precisions = average_precision(found.scores, found.outcomes, len(found.wanted), False)
            figures |= dict(zip(("AP30", "AP50", "AP_IoP"), map(float, precisions)))
        results.append(figures)
    return results
