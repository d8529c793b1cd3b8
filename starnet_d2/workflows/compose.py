"""Photos of some pairs in; classifiers for every pair, and each method's figures, out."""

import json
import logging
from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from PIL import Image

from ..composition.composer import Composer, pooled
from ..composition.methods import Figures, embed_words, fit_methods, measure
from ..composition.pairs import Pair, known_pair
from ..composition.primitives import Labelled
from ..composition.samples import PairSet, Sample, load_pairs
from ..data.photos import read_photo
from ..engine.detector_file import model_settings, write_composer
from ..engine.predictor import detector_config
from ..engine.weights import new_model
from ..errors import InputError, listing
from ..files import PathLike
from ..folder import OutputFolder
from ..modeling import StarNet
from ..modeling.photo import KEPT_SIDE, Photo, Support
from ..output.tables import table
from ..streams import batches, prefetched, progress

logger = logging.getLogger(__name__)

_EXAMPLES_PER_OBJECT = 5
_COLUMNS = {
    "seen": "seen_top1",
    "unseen": "unseen_top1",
    "harmonic": "harmonic_top1",
    "unseen top-2": "unseen_top2",
    "top-3": "unseen_top3",
    "mAP": "unseen_mAP",
}


def _pictures(samples: Sequence[Sample], side: int) -> Iterator[Image.Image]:
    """Each sample's photo or crop. Samples of one photo, in a row, share its decoding."""
    for file, run in groupby(samples, lambda sample: sample.file):
        own = list(run)
        image, _ = read_photo(file) if own[0].box else read_photo(file, lambda _: (side, side))
        for sample in own:
            if sample.box:
                x0, y0, x1, y1 = map(round, sample.box)
                yield image.crop((x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)))
            else:
                yield image


@torch.no_grad()
def encode_samples(
    model: StarNet, samples: Sequence[Sample], side: int
) -> dict[Sample, torch.Tensor]:
    features = []
    squares = prefetched(
        lambda p: p.resize((side, side), Image.Resampling.BICUBIC), _pictures(samples, side), 8
    )
    with progress(len(samples), "Encoding") as bar:
        for batch in batches(squares, 4):
            features += list(pooled(model.encode_crops(batch)))
            bar.update(len(batch))
    return dict(zip(samples, features))


def _examples(samples: list[Sample]) -> list[Support]:
    """A few of one object's samples, spread over its attributes."""
    ordered = sorted(samples, key=lambda sample: sample.pair)
    chosen = ordered[:: max(1, len(ordered) // _EXAMPLES_PER_OBJECT)][:_EXAMPLES_PER_OBJECT]
    examples = []
    for sample, picture in zip(chosen, _pictures(chosen, KEPT_SIDE)):
        photo = Photo((picture.height, picture.width), lambda _, own=picture: own, sample.file)  # type: ignore[misc]
        examples.append(Support.of(photo))
    return examples


def unseen_pairs(data: PairSet, names: Sequence[str]) -> list[Pair]:
    """The named pairs, or else the dataset's own. Each part must occur in a pair that stays."""
    everything = {sample.pair for sample in data.train + data.test}
    attributes, objects = ({pair[side] for pair in everything} for side in (0, 1))
    unseen = sorted({known_pair(name, attributes, objects) for name in names} or data.unseen)
    seen = {sample.pair for sample in data.train} - set(unseen)
    for pair in unseen:
        known_pair("/".join(pair), {p.attribute for p in seen}, {p.object for p in seen})
    if len(seen) < 2:
        raise InputError(
            "Composing needs at least two seen pairs. Add photos, or name fewer as unseen."
        )
    return unseen


@torch.no_grad()
def fit_and_measure(
    data: PairSet, unseen: Sequence[Pair], features: dict[Sample, torch.Tensor]
) -> tuple[dict[str, Figures], list[str], list[str], torch.Tensor]:
    """Each method's figures, then the attributes, the objects and the default's classifiers."""
    train = data.without(unseen)
    seen = sorted({sample.pair for sample in train})
    attributes, objects = (sorted({pair[side] for pair in seen}) for side in (0, 1))
    test = [s for s in data.test if s.pair.attribute in attributes and s.pair.object in objects]
    absent = sorted({*unseen, *(sample.pair for sample in test)} - set(seen))
    raw = torch.stack([features[sample] for sample in train])
    mean = raw.mean(0)
    length = (raw - mean).norm(dim=1).mean().clamp(min=1e-6)

    def numbered(pairs: Sequence[Pair]) -> torch.Tensor:
        numbers = [
            (attributes.index(attribute), objects.index(thing)) for attribute, thing in pairs
        ]
        return torch.tensor(numbers, dtype=torch.long).view(-1, 2)

    def labelled(samples: list[Sample]) -> Labelled:
        own = torch.stack([mean, *(features[sample] for sample in samples)])[1:]
        return Labelled(
            F.pad((own - mean) / length, (0, 1), value=1), numbered([s.pair for s in samples])
        )

    try:
        embeddings = embed_words(attributes + objects)
    except (ImportError, OSError):
        embeddings = None
        logger.info("Label Embeddings is left out: it needs the `text` extra and its model.")
    files = {file: number for number, file in enumerate(dict.fromkeys(s.file for s in train))}
    photos = torch.tensor([files[sample.file] for sample in train])
    methods, composed, choice = fit_methods(
        labelled(train), photos, len(attributes), len(objects), embeddings
    )
    logger.info("composed: %s, chosen on validation pairs.", choice.name)
    pairs, is_unseen = numbered(seen + absent), torch.arange(len(seen + absent)) >= len(seen)
    figures = {
        name: measure(method, labelled(test), pairs, is_unseen) for name, method in methods.items()
    }
    every = composed(
        torch.cartesian_prod(torch.arange(len(attributes)), torch.arange(len(objects)))
    )
    weights = every[:, :-1] / length
    classifiers = torch.cat([weights, every[:, -1:] - weights @ mean[:, None]], 1)
    return figures, attributes, objects, classifiers.unflatten(0, (len(attributes), -1))


def _table(figures: dict[str, Figures], suffix: str) -> str:
    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:.1f}"

    rows = [
        [name, *(cell(own[key + suffix]) for key in _COLUMNS.values())]
        for name, own in figures.items()
    ]
    return table(rows, ["top-1", *_COLUMNS])


def compose(
    dataset: PathLike,
    unseen: Sequence[str] = (),
    output: PathLike = "output/composer",
    *,
    splits: Sequence[str] = (),
    layout: str | None = None,
    cfg: CfgNode | None = None,
) -> dict[str, Figures]:
    """Train without the `unseen` pairs, and write `results.json` and `composer.pt`.

    Returns each method's figures. `cfg` chooses the backbone.
    """
    data = load_pairs(dataset, layout, splits)
    hidden = unseen_pairs(data, unseen)
    with OutputFolder(output, ["results.json", "composer.pt"]) as folder:
        cfg = detector_config() if cfg is None else cfg
        model, side = new_model(cfg), cfg.MODEL.COMPOSER.SIZE
        train = data.without(hidden)
        features = encode_samples(model, train + data.test, side)
        figures, attributes, objects, classifiers = fit_and_measure(data, hidden, features)
        examples = [_examples([s for s in train if s.pair.object == thing]) for thing in objects]
        cropped = train[0].box is not None
        composer = Composer(
            model_settings(cfg), side, cropped, attributes, objects, classifiers, examples
        )
        with folder.together(), folder.open("composer.pt", durable=True) as file:
            write_composer(file, composer)
            folder.write("results.json", json.dumps(figures, indent=1) + "\n")
    path = folder.path / "composer.pt"
    lines = [
        f"Among all pairs:\n{_table(figures, '')}",
        f"Seen among seen, and unseen among unseen:\n{_table(figures, '_alone')}",
        *[f"Left out, as their names are not pairs: {listing(data.left_out)}."]
        * bool(data.left_out),
        *["These figures are on crops: the dataset's boxes were used to train and to test."]
        * cropped,
        f"Saved {path}. Detect with: starnet-d2 detect {path} QUERY --pairs PAIR... --output DIR",
    ]
    logger.info("\n".join(lines))
    return figures
