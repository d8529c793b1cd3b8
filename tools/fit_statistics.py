"""Fit the statistics that the pretrained detector ships. It reads photos, and no labels.

python tools/fit_statistics.py voc_2007_train_all1 --config-file configs/pretrained/default.yaml
"""

import argparse
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from safetensors.torch import save
from torch import Tensor

from starnet_d2 import load_config
from starnet_d2.data.catalog import load_training
from starnet_d2.engine.weights import new_model
from starnet_d2.errors import exit_on_error
from starnet_d2.evaluation.draws import subset
from starnet_d2.files import atomic_open
from starnet_d2.modeling.statistics import ASSETS, Prior
from starnet_d2.pretraining.tree import Regions, candidates, regions_of

OBJECTS_PER_PHOTO = 6
NEIGHBOURS = 3


def fit_objectness(grids: Sequence[Tensor], cells: Tensor, covariance: Tensor) -> Tensor:
    """A direction from border cells to central ones, refitted on its own predictions."""

    def off_centre(rows: int, columns: int) -> Tensor:
        y, x = (((torch.arange(n) + 0.5) / n - 0.5).abs() for n in (rows, columns))
        return torch.maximum(y[:, None], x).flatten()

    distances = torch.cat([off_centre(*grid.shape[:2]) for grid in grids])
    shrunk = covariance + 3 * covariance.diag().mean() * torch.eye(len(covariance))
    objects, background = distances < 0.25, distances > 0.44
    for _ in range(4):
        direction = torch.linalg.solve(shrunk, cells[objects].mean(0) - cells[background].mean(0))
        scores = cells @ direction
        objects, background = scores > scores.quantile(0.7), scores < scores.quantile(0.5)
    return torch.cat([direction, -scores.quantile(0.6)[None]]) * 2 / scores.std()


def fit_nuisance(prior: Prior, grids: Sequence[Tensor], regions: Sequence[Regions]) -> Tensor:
    """How cells vary within an object, plus how an object differs from its like in other photos."""
    within, pooled, photos = torch.zeros_like(prior.covariance), [], []
    for number, (grid, own) in enumerate(zip(grids, regions)):
        cells = grid.flatten(0, 1)
        kept, odds = candidates(own, prior.object_probability(cells), grid.shape[:2])
        best = kept[odds.argsort(descending=True)[:OBJECTS_PER_PHOTO]]
        weights = F.normalize(own.members[best].float(), p=1)
        pooled.append(weights @ cells)
        within += (cells * weights.sum(0)[:, None]).T @ cells - pooled[-1].T @ pooled[-1]
        photos += [number] * len(best)
    objects, source = torch.cat(pooled), torch.tensor(photos)
    whitened = prior.whitener()(objects)
    likeness = (whitened @ whitened.T).masked_fill(source[:, None] == source, -1)
    differences = (objects[:, None] - objects[likeness.topk(NEIGHBOURS).indices]).flatten(0, 1)
    return within / len(objects) + differences.T @ differences / len(differences) / 2


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a path, or a name in DatasetCatalog; never test photos")
    parser.add_argument("--config-file", default="configs/pretrained/default.yaml")
    parser.add_argument("--photos", type=int, default=400)
    parser.add_argument("--output", help="default: the file that the package ships")
    args = parser.parse_args()

    # The paper's scorer and boxes need neither these statistics nor a vote head.
    plain = ["MODEL.STARNET.SCORER", "StarScorer", "MODEL.BOXES.DECODER", "cut"]
    model = new_model(cfg := load_config(args.config_file, plain))
    records = subset(load_training([args.dataset]), args.photos).records
    grids, regions = zip(*(regions_of(model, model.mapper(record)) for record in records))

    cells = torch.cat([grid.flatten(0, 1) for grid in grids])
    total = cells.T.cov()
    prior = Prior(cells.mean(0), total, fit_objectness(grids, cells, total))
    covariance = fit_nuisance(prior, grids, regions)
    tensors = {"mean": prior.mean, "covariance": covariance.half(), "objectness": prior.objectness}
    with atomic_open(args.output or ASSETS / f"{cfg.MODEL.DINOV2.NAME}.safetensors") as file:
        file.write(save(tensors))


if __name__ == "__main__":
    with exit_on_error():
        main()
