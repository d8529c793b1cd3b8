"""Every method over several choices of unseen pairs, and detection of those pairs.

python benchmarks/composition.py made/photos --unseen 24 --detection made/detection
python benchmarks/composition.py --generated
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from starnet_d2 import StarNetPredictor, compose
from starnet_d2.composition.pairs import Pair, split_names
from starnet_d2.composition.samples import PairSet, Sample, load_pairs
from starnet_d2.composition.selection import removable_pairs
from starnet_d2.data.catalog import load_split
from starnet_d2.engine.detector_file import load_composer
from starnet_d2.engine.predictor import detector_config
from starnet_d2.engine.weights import new_model
from starnet_d2.evaluation import build_evaluator
from starnet_d2.logs import start_logging
from starnet_d2.modeling.photo import Examples
from starnet_d2.output.tables import over_draws, table
from starnet_d2.workflows.compose import encode_samples, fit_and_measure

KEYS = (
    "seen_top1",
    "unseen_top1",
    "harmonic_top1",
    "unseen_top2",
    "unseen_top3",
    "unseen_mAP",
    "unseen_top1_alone",
)


def draw_unseen(data: PairSet, count: int, seed: int) -> list[Pair]:
    pairs = sorted({sample.pair for sample in data.train})
    numbers = torch.from_numpy(np.unique(pairs, return_inverse=True)[1].reshape(-1, 2))
    hidden = removable_pairs(numbers, count, np.random.default_rng(seed))
    return [pair for pair, gone in zip(pairs, hidden) if gone]


def classification(data: PairSet, choices: list[list[Pair]]) -> None:
    cfg = detector_config()
    features = encode_samples(new_model(cfg), data.train + data.test, cfg.MODEL.COMPOSER.SIZE)
    runs = [fit_and_measure(data, unseen, features)[0] for unseen in choices]
    rows = []
    for method in runs[0]:
        means, spreads = over_draws([{key: run[method][key] or 0 for key in KEYS} for run in runs])
        rows.append([method, *(f"{means[key]:.1f} ± {spreads[key]:.1f}" for key in KEYS)])
    print(table(rows, ["method", *KEYS]))


@torch.no_grad()
def detection(source: str, photos: str, unseen: list[Pair]) -> None:
    """The object's detector alone gets the composer's photos of the object, and no attribute."""
    names = list(map(str, unseen))
    with tempfile.TemporaryDirectory() as folder:
        compose(source, names, folder)
        composer = load_composer(Path(folder, "composer.pt"))
        predictor = StarNetPredictor.from_composer(Path(folder, "composer.pt"), names, min_score=0)
    dataset = load_split(photos).test
    named = {pair: name for name, pair in split_names(dataset.classes).items()}
    dataset = dataset.with_classes([named.get(pair, str(pair)) for pair in unseen])
    model = new_model(detector_config())
    objects = model.fit(Examples(composer.examples))
    evaluators = {
        name: build_evaluator(dataset) for name in ("composed", "the object's detector alone")
    }
    labels = torch.tensor([composer.objects.index(pair.object) for pair in unseen])
    for record, result in zip(
        dataset.records, predictor.stream(r["file_name"] for r in dataset.records)
    ):
        assert isinstance(result, tuple)
        found = model.detect([result[0]], objects)[0]["instances"]
        boxes, pairs = (found.pred_classes[:, None] == labels).nonzero().T
        found = found[boxes]
        found.pred_classes = pairs
        for evaluator, output in zip(evaluators.values(), (result[1], {"instances": found})):
            evaluator.process([record], [output])
    rows = [
        [name, f"{evaluator.evaluate()['bbox']['AP50']:.1f}"]
        for name, evaluator in evaluators.items()
    ]
    print(table(rows, [f"{len(unseen)} unseen pairs in {len(dataset.records)} photos", "AP50"]))


def generated() -> None:
    """MIT-States' size: 115 attributes, 245 objects, 1,262 seen pairs and 30,000 photos."""
    rng = np.random.default_rng(0)
    attributes, objects = (rng.normal(size=(count, 384)) for count in (115, 245))
    pairs = [divmod(int(number), 245) for number in rng.permutation(115 * 245)[:1962]]
    drawn = [pairs[n % 1262] for n in range(30_000)] + [pairs[n % 1962] for n in range(13_000)]
    samples = [Sample(str(n), Pair(f"a{a}", f"o{o}")) for n, (a, o) in enumerate(drawn)]
    vectors = (0.5 * attributes[a] + objects[o] + 5 * rng.normal(size=384) for a, o in drawn)
    features = {
        sample: torch.from_numpy(vector).float() for sample, vector in zip(samples, vectors)
    }
    start = time.perf_counter()
    figures = fit_and_measure(PairSet(samples[:30_000], samples[30_000:]), [], features)[0]
    print(
        f"Fitted and scored {len(figures)} methods in {time.perf_counter() - start:.0f} s "
        f"on {torch.get_num_threads()} threads."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?")
    parser.add_argument("--unseen", type=int, default=2, help="pairs in each choice")
    parser.add_argument("--choices", type=int, default=3)
    parser.add_argument("--detection", metavar="DATASET", help="whole photos with boxes")
    parser.add_argument("--generated", action="store_true", help="time a fit at MIT-States' size")
    args = parser.parse_args()
    start_logging(plain=True)
    if args.generated:
        return generated()
    data = load_pairs(args.dataset)
    choices = [draw_unseen(data, args.unseen, seed) for seed in range(max(1, args.choices))]
    if args.choices:
        classification(data, choices)
    if args.detection:
        detection(args.dataset, args.detection, choices[0])


if __name__ == "__main__":
    main()
