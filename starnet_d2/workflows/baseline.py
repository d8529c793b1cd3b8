"""Training, fine-tuning and testing TFA."""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data.builtin import datasets_root, few_shot_benchmark
from ..data.catalog import load_split, load_training
from ..data.records import Dataset, verified
from ..engine.runs import run_training, trained_weights
from ..engine.trainer import Trainer
from ..engine.weights import load_state, new_model, own_state
from ..errors import InputError, listing
from ..evaluation.draws import Figures, SupportDraw, run_draws, subset
from ..evaluation.summary import HEADLINE
from ..folder import STATE
from ..output.tables import class_table
from ..tfa import TFA
from ..tfa.cache import FeatureCache
from ..tfa.mapper import BoxBatches, BoxMapper
from ..tfa.shots import ListsUnusable, as_dataset, drawn_shots, published_shots
from ..tfa.weights import SCORES, grown, read_checkpoint, with_imagenet

logger = logging.getLogger(__name__)


def build_tfa(
    cfg: CfgNode,
    classes: Sequence[str],
    novel: Collection[str] = (),
    grow: bool = False,
    seed: int = 0,
) -> TFA:
    """The config's model with MODEL.WEIGHTS. Its classes are noted in `cfg`.

    With `grow` it has `classes`, whatever the checkpoint knows; without, the checkpoint's. One
    that names none is taken to hold `classes`, or else those of them that are not `novel`.
    """
    source, state = cfg.MODEL.WEIGHTS, None
    if source and not source.endswith(".pkl"):
        state, names = read_checkpoint(source)
        rows = len(state[SCORES + "weight"]) - 1
        guesses = [list(classes), [name for name in classes if name not in novel]]
        known = names or next((guess for guess in guesses if len(guess) == rows), [""] * rows)
        if not grow and not any(known):
            raise InputError(
                f"{source} has {rows} classes and does not name them, and the dataset has "
                f"{len(classes)}. Test it on the classes that it was trained on."
            )
        classes = classes if grow else known
    cfg.MODEL.TFA.CLASSES, cfg.MODEL.ROI_HEADS.NUM_CLASSES = tuple(classes), len(classes)
    blank = cfg.clone()
    blank.MODEL.WEIGHTS = ""
    model: TFA = new_model(blank, seed)
    if state is None:
        state = with_imagenet(own_state(model), source) if source else own_state(model)
    elif grow:
        state = grown(state, known, own_state(model), classes)
    load_state(model, state, source)
    return model


def train_tfa(
    cfg: CfgNode,
    dataset: Dataset,
    resume: bool,
    novel: Collection[str] = (),
    test: Callable[[TFA], Figures] | None = None,
) -> TFA:
    """Train on the boxes of `dataset`. What is frozen, the config says."""
    boxed = (r for r in dataset.records if any(not o.get("iscrowd") for o in r["annotations"]))
    [dataset] = verified([dataset.with_records(boxed)])
    labels = {one["category_id"] for record in dataset.records for one in record["annotations"]}
    if bare := [name for label, name in enumerate(dataset.classes) if label not in labels]:
        raise InputError(
            f"TFA trains on boxes, and {dataset.name} has none of {listing(bare)}. Draw some, or "
            "use StarNet, which needs none."
        )
    if cfg.MODEL.TFA.SHOTS and not cfg.MODEL.WEIGHTS:
        logger.warning("MODEL.WEIGHTS is empty, so the model being fine-tuned is untrained.")

    if steps := cfg.MODEL.TFA.SHOTS * cfg.MODEL.TFA.STEPS_PER_SHOT:
        cfg.SOLVER.MAX_ITER = min(cfg.SOLVER.MAX_ITER, steps)

    def prepare(seed: int) -> Trainer:
        model = build_tfa(cfg, dataset.classes, novel, True, seed)
        if model.trunk is not None and not cfg.MODEL.TFA.SHOTS:
            model.cache = FeatureCache(
                Path(cfg.OUTPUT_DIR, STATE, "features"),
                cfg.MODEL.DINOV2.dump() + str(model.dtype),
                cfg.MODEL.TFA.CACHE_GB / comm.get_world_size(),
            )
        mapper = BoxMapper.from_config(cfg, training=True)
        size, ranks = cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size()
        trainer = Trainer(cfg, model, BoxBatches(dataset.records, mapper, size, ranks), seed)
        if test:
            trainer.test_periodically(test)
        return trainer

    model: TFA = run_training(cfg, resume, prepare)
    if model.cache:
        model.cache.remove()
        model.cache = None
    return model


def _training_set(cfg: CfgNode, novel: Collection[str]) -> Dataset:
    dataset, shots, draw = (
        load_training(cfg.DATASETS.TRAIN),
        cfg.MODEL.TFA.SHOTS,
        cfg.EPISODES.TEST.SEED,
    )
    if shots < 1:
        return dataset
    if not (cfg.MODEL.TFA.SHOT_LISTS and few_shot_benchmark(cfg.DATASETS.TRAIN[0])):
        return as_dataset(dataset, drawn_shots(dataset, novel or dataset.classes, shots, draw))
    try:
        return as_dataset(dataset, published_shots(dataset, datasets_root(), shots, draw))
    except ListsUnusable as lack:
        raise InputError(
            f"{lack} Add what is lacking (see datasets/README.md), or set MODEL.TFA.SHOT_LISTS "
            f"False to draw {shots} photos of each class at random."
        ) from None


def group_means(figures: Figures, classes: Collection[str], prefix: str) -> Figures:
    """The mean APs of some of the classes, under keys like `nAP50`."""
    found = {
        key: [figures[f"{key}-{name}"] for name in classes if f"{key}-{name}" in figures]
        for key in HEADLINE
    }
    return {prefix + key: float(np.mean(values)) for key, values in found.items() if values}


def _novel_classes(names: Sequence[str]) -> Sequence[str]:
    benchmark = few_shot_benchmark(names[0]) if names else None
    return benchmark.novel if benchmark else ()


def run_tfa(cfg: CfgNode, eval_only: bool, resume: bool) -> Figures:
    """What `train_net.py` does with a config of `configs/tfa/`."""
    names, most = cfg.DATASETS.TEST, cfg.EPISODES.TEST.MAX_PHOTOS
    training = None if eval_only else _training_set(cfg, _novel_classes(cfg.DATASETS.TRAIN))
    tests = verified([subset(load_split(name).test, most) for name in names])
    if unboxed := [test.name for test in tests if not test.has_boxes]:
        raise InputError(
            f"{unboxed[0]} has no boxes to score against. Take it out of DATASETS.TEST."
        )
    if training is not None:
        # A dataset without parts is scored on the photos that it was not trained on.
        seen = {record["file_name"] for record in training.records}
        tests = [t.with_records(r for r in t.records if r["file_name"] not in seen) for t in tests]
        for test in tests:
            if not test.has_boxes or not set(test.classes) <= set(training.classes):
                raise InputError(
                    f"{test.name} has no photo that training leaves out, or has classes that "
                    "training lacks. Choose other DATASETS.TEST, or give () for none."
                )
        novel = _novel_classes(cfg.DATASETS.TRAIN)
        model = train_tfa(
            cfg, training, resume, novel, partial(_test, cfg, tests) if tests else None
        )
    elif tests:
        cfg.MODEL.WEIGHTS = str((resume and trained_weights(cfg.OUTPUT_DIR)) or cfg.MODEL.WEIGHTS)
        if not cfg.MODEL.WEIGHTS or cfg.MODEL.WEIGHTS.endswith(".pkl"):
            logger.warning(
                "MODEL.WEIGHTS names no detector, so the model being tested is untrained."
            )
        model = build_tfa(cfg, tests[0].classes, _novel_classes(names))
    return _test(cfg, tests, model) if tests else {}


def _test(cfg: CfgNode, tests: Sequence[Dataset], model: TFA) -> Figures:
    names = cfg.DATASETS.TEST
    drawn = [SupportDraw(cfg.MODEL.TFA.SHOTS, [], test) for test in tests]
    results = run_draws(cfg, model, drawn, [model.head(test.classes) for test in tests])
    figures: Figures = {}
    for name, test, own in zip(names, tests, results):
        novel = set(_novel_classes([name]))
        groups = group_means(own, novel, "n") | group_means(own, set(test.classes) - novel, "b")
        logger.info("%s\n%s", name, class_table(test.classes, [own]))
        if {"nAP50", "bAP50"} <= set(groups):
            logger.info("AP50: novel %.1f, base %.1f", groups["nAP50"], groups["bAP50"])
            own |= groups
        for prefix in ["bbox", *[name] * (len(names) > 1)]:
            figures |= {f"{prefix}/{key}": value for key, value in own.items()}
    return figures
