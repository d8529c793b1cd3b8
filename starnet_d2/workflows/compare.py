"""Are boxes worth drawing? StarNet and TFA on the same classes, supports, photos and evaluator."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from detectron2.config import CfgNode
from detectron2.structures import Instances

from ..config import load_config
from ..data.builtin import VOC_CLASSES, VOC_NOVEL, datasets_root, few_shot_benchmark
from ..data.catalog import Split, load_split
from ..data.episodes import hold_out
from ..data.records import Dataset, Record, verified
from ..data.tasks import list_tasks, read_task, supports_of
from ..engine.runs import is_finished
from ..engine.trainer import FINAL
from ..engine.weights import new_model
from ..errors import InputError, listing
from ..evaluation import build_evaluator
from ..evaluation.draws import Figures, SupportDraw, draw_of, fit_draws, subset
from ..evaluation.duel import Duel, digest, same_backbone, seconds
from ..files import PathLike, load_stored, namer, stamp
from ..folder import OutputFolder
from ..journal import Journal
from ..output.comparison import COMPARISON_FILES, Measured, write_comparison
from ..output.tables import markdown_text, table
from ..tfa.shots import ListsUnusable, Shots, as_dataset, drawn_shots, published_shots
from ..tfa.weights import read_checkpoint
from .baseline import build_tfa, group_means, train_tfa
from .evaluate import scorable

logger = logging.getLogger(__name__)

_MOST_EPOCHS = 20
#: Keys of MODEL that change nothing in TFA, but for PROTOTYPE.STATISTICS.
_BESIDE_THE_POINT: tuple[str, ...] = (
    "DEVICE",
    "WEIGHTS",
    "STARNET",
    "RESNET12",
    "PROTOTYPE",
    "COMPOSER",
)
_BESIDE_THE_POINT += ("BOXES", "VOTES", "LOCATOR", "SUPPORTS", "LEARNED_CLASSES")
_PHOTOS_SHOWN = 8
_PHOTOS_TIMED = 16


@dataclass(frozen=True)
class Yardstick:
    """How TFA is made. Without `base_weights`, a base model is trained, for `minutes` at most."""

    base_weights: PathLike | None = None
    config: PathLike = "tfa/cpu_finetune.yaml"
    minutes: float = 120
    overrides: Sequence[object] = ()


@dataclass
class _Task:
    split: Split  # With the base and the novel classes.
    novel: list[str]
    #: The folder of the published shot lists, where the task is a benchmark's.
    lists: Path | None
    notes: list[str] = field(default_factory=list)
    #: The supports, where they are not drawn.
    fixed: Shots | None = None

    @property
    def base(self) -> list[str]:
        return [name for name in self.split.test.classes if name not in self.novel]


def _task(
    dataset: PathLike, novel: Sequence[str], shots: int, layout: str | None, max_photos: int
) -> _Task:
    benchmark = few_shot_benchmark(str(dataset))
    split = load_split(benchmark.whole if benchmark else dataset, layout)
    classes, notes = split.test.classes, []
    if not split.test.has_boxes or not split.support.has_boxes:
        raise InputError(f"{dataset} has no boxes, and TFA needs them. Try `starnet-d2 evaluate`.")
    if unknown := [name for name in novel if name not in classes]:
        raise InputError(f"--novel names {listing(unknown)}. The classes are {listing(classes)}.")
    is_voc = set(classes) == set(VOC_CLASSES)
    if not novel and not benchmark and is_voc:
        notes.append("These are VOC's classes, so split 1 is taken. --novel chooses others.")
    novel = novel or (benchmark.novel if benchmark else VOC_NOVEL[1] if is_voc else classes)
    if split.support is split.test and len(set(novel)) < len(classes):
        split = Split(*hold_out(split.test, 0.3, shots))
        notes.append("The dataset has no test part, so 30% of each class's photos are held out.")
    split, left_out = scorable(split._replace(test=subset(split.test, max_photos)), shots)
    if left_out:
        notes.append(f"Left out, with too few photos for {shots}-shot: {listing(left_out, 200)}.")
    kept = [name for name in split.test.classes if name in novel]
    if not kept:
        raise InputError("No novel class has enough photos. Lower --shots, or change --novel.")
    lists = datasets_root() if benchmark else Path(dataset).absolute().parent if is_voc else None
    return _Task(Split(split.support, verified([split.test])[0]), kept, lists, notes)


def _shots(task: _Task, shots: int, draw: int) -> tuple[Shots, str]:
    support = task.split.support
    if task.fixed:
        return task.fixed, "fixed"
    if task.lists:
        try:
            return published_shots(support, task.lists, shots, draw), "published"
        except ListsUnusable as lack:
            if not any(
                note.endswith(f"{shots}-shot photos are drawn at random.") for note in task.notes
            ):
                reason = str(lack).replace(os.path.join(task.lists, ""), "")
                task.notes.append(
                    f"{reason.replace(support.name, Path(support.name).name)} Without a list, "
                    f"{shots}-shot photos are drawn at random."
                )
    return drawn_shots(support, task.novel, shots, draw), "random"


def _boxes_in(records: Sequence[Record]) -> int:
    return sum(len(record["annotations"]) for record in records)


def _fingerprint(cfg: CfgNode, dataset: Dataset, *more: object) -> str:
    """Stands for a model's shape and its training data, wherever either is kept."""
    settings = {k: v for k, v in cfg.MODEL.items() if k not in _BESIDE_THE_POINT}
    settings["STATISTICS"] = cfg.MODEL.PROTOTYPE.STATISTICS
    photos = [(Path(r["file_name"]).name, r["annotations"]) for r in dataset.records]
    return digest(settings, cfg.INPUT, dataset.classes, photos, *more)


def _trained(cfg: CfgNode, dataset: Dataset, novel: Sequence[str], what: str) -> Path:
    logger.info("%s %s in %s.", "Reusing" if is_finished(cfg) else "Training", what, cfg.OUTPUT_DIR)
    if not is_finished(cfg):
        train_tfa(cfg.clone(), dataset, True, novel)
    return Path(cfg.OUTPUT_DIR, FINAL)


def _base_model(task: _Task, yardstick: Yardstick, output: Path) -> Path:
    if yardstick.base_weights:
        path = Path(yardstick.base_weights).expanduser()
        known = read_checkpoint(str(path))[1] or ()
        if seen := [name for name in task.novel if name in known]:
            task.notes.append(f"TFA's base model was trained on boxes of {listing(seen)} already.")
        return path
    dataset = task.split.support.with_classes(task.base)
    cfg = load_config("tfa/cpu_base.yaml")
    steps = min(
        cfg.SOLVER.MAX_ITER, _MOST_EPOCHS * len(dataset.records) // cfg.SOLVER.IMS_PER_BATCH
    )
    limits = ["SOLVER.MAX_ITER", steps, "SOLVER.MAX_MINUTES", float(yardstick.minutes)]
    cfg = load_config("tfa/cpu_base.yaml", [*limits, *yardstick.overrides])
    cfg.OUTPUT_DIR = str(output / "tfa" / f"base_{_fingerprint(cfg, dataset)}")
    path = _trained(cfg, dataset, (), "TFA's base model")
    saved = load_stored(path, "checkpoint")
    task.notes.append(
        f"TFA's base model, {path.relative_to(output)}, took {saved['iteration'] + 1} steps and "
        f"{saved['seconds'] / 60:.0f} min. Delete its folder to train another."
    )
    return path


def _score(
    duel: Duel, task: _Task, drawn: Sequence[SupportDraw], journal: Journal
) -> tuple[list[Figures], list[tuple[Record, Instances, Instances]]]:
    """StarNet's figures in each draw, the same with boxes, and TFA's; and some photos with the
    last draw's finds.
    """
    test = task.split.test
    tests = [one.test for one in drawn] * 2
    tests += [
        test.with_records(r for r in test.records if r["file_name"] in t.files) for t in drawn
    ]
    evaluators = list(map(build_evaluator, tests))
    showing = subset(drawn[-1].test.without_other_photos(), _PHOTOS_SHOWN).records
    wanted, shown = {record["file_name"]: record for record in showing}, []
    for record, finds in duel.detections(test.records, journal):
        for one, evaluator, found in zip([*drawn] * 3, evaluators, finds):
            if record["file_name"] in one.files:
                evaluator.process([record], [{"instances": found}])
        if record["file_name"] in wanted:
            shown.append((wanted[record["file_name"]], finds[len(drawn) - 1], finds[-1]))
    return [evaluator.evaluate()["bbox"] for evaluator in evaluators], shown


def compare(
    cfg: CfgNode,
    dataset: PathLike,
    output: PathLike,
    shots: Sequence[int] = (1, 5),
    draws: int = 3,
    seed: int = 0,
    novel: Sequence[str] = (),
    yardstick: Yardstick = Yardstick(),  # noqa: B008
    layout: str | None = None,
    max_photos: int = 0,
) -> dict[str, Any]:
    """Returns what it writes to `results.json`. Run again, it continues where it stopped."""
    task = _task(dataset, novel, max(shots), layout, max_photos)
    return _compare_into(output, cfg, task, shots, range(seed, seed + draws), yardstick)


def compare_tasks(cfg: CfgNode, tasks: PathLike, output: PathLike, yardstick: Yardstick) -> str:
    """Each task in a folder of its own. Returns the table of all their AP50s."""
    figures: dict[str, dict[str, float]] = defaultdict(dict)
    with OutputFolder(output, ["table.md"]) as folder:
        for path in list_tasks(tasks):
            split = Split(*verified(read_task(path)))
            task = _Task(
                split, split.test.classes, None, fixed=(fixed := supports_of(split.support))
            )
            shots = [min(map(len, fixed))]
            results = _compare_into(folder.path / path.name, cfg, task, shots, range(1), yardstick)
            for row in results["rows"]:
                figures[row["method"]][markdown_text(path.name)] = row["AP50"]
        rows = [
            [method, *(f"{one:.1f}" for one in (*own.values(), mean(own.values())))]
            for method, own in figures.items()
        ]
        folder.write("table.md", (text := table(rows, ["AP50", *figures["TFA"], "mean"])) + "\n")
    logger.info(text)
    return text


def _compare_into(
    output: PathLike,
    cfg: CfgNode,
    task: _Task,
    shots: Sequence[int],
    draws: range,
    yardstick: Yardstick,
) -> dict[str, Any]:
    if not task.base and not yardstick.base_weights:
        raise InputError(
            f"TFA starts from base classes, and {task.split.test.name} has none. Name the few-shot "
            "classes with --novel, and the rest become base. Or give a base model with "
            "--base-weights: `python -m starnet_d2.train_net --config-file "
            "configs/tfa/cpu_base.yaml` trains one on VOC, as output/tfa/cpu_base/model_final.pth."
        )
    with OutputFolder(output, COMPARISON_FILES) as folder:
        folder.protect(record["file_name"] for part in task.split for record in part.records)
        return _compare(cfg, task, folder, shots, draws, yardstick)


def _compare(
    cfg: CfgNode,
    task: _Task,
    folder: OutputFolder,
    shots: Sequence[int],
    draws: range,
    yardstick: Yardstick,
) -> dict[str, Any]:
    support, test = task.split
    few = test.with_classes(task.novel)
    plans = [(k, n, *_shots(task, k, n)) for k in sorted(set(shots)) for n in draws]

    def novel_only(given: Shots) -> Shots:
        kept = (own for name, own in zip(support.classes, given) if name in task.novel)
        return [
            verified([support.with_records(own)])[0].with_classes(task.novel).records
            for own in kept
        ]

    drawn = [draw_of(k, novel_only(given), few) for k, _, given, _ in plans]
    tunings = verified([as_dataset(support, given) for _, _, given, _ in plans])
    theirs = load_config(yardstick.config, yardstick.overrides)
    starnet = new_model(cfg)
    base = _base_model(task, yardstick, folder.path)

    heads, checkpoints = [], []
    for (k, draw, _, _), tuning in zip(plans, tunings):
        own = theirs.clone()
        own.MODEL.WEIGHTS, own.MODEL.TFA.SHOTS = str(base), k
        key = _fingerprint(own, tuning, own.SOLVER, stamp(str(base)))
        own.OUTPUT_DIR = str(folder.path / "tfa" / f"{k}shot_draw{draw}_{key}")
        checkpoints.append(_trained(own, tuning, task.novel, f"TFA, {k}-shot, draw {draw},"))
        own.MODEL.WEIGHTS = str(checkpoints[-1])
        tfa = build_tfa(own, test.classes)
        heads.append(tfa.head(test.classes))
    fits = [
        seconds(partial(fit_draws, cfg, starnet, [one], boxes))
        for boxes in (False, True)
        for one in drawn
    ]
    duel = Duel(starnet, [fitted for [fitted], _ in fits], tfa, heads, same_backbone(cfg, theirs))
    per_photo = duel.seconds_per_photo(test.records[:_PHOTOS_TIMED])
    files = [
        cfg.MODEL.WEIGHTS,
        *map(str, checkpoints),
        *(r["file_name"] for t in tunings for r in t.records),
    ]
    fingerprint = digest(cfg.dump(), len(fits), list(map(stamp, files)))
    figures, shown = _score(duel, task, drawn, Journal(folder, fingerprint))

    boxed = []
    measured, short = [], namer(r["file_name"] for part in task.split for r in part.records)
    for number, (one, (k, draw, _, source)) in enumerate(zip(drawn, plans)):
        supports = {n: [short(r["file_name"]) for r in c] for n, c in zip(task.novel, one.supports)}
        about = {"seed": draw, "source": source, "supports": supports}
        ours, helped, others = figures[number :: len(drawn)]
        costs = {
            "novel_boxes": _boxes_in(tunings[number].with_classes(task.novel).records),
            "adapt_seconds": load_stored(checkpoints[number], "checkpoint")["seconds"],
            "photo_seconds": per_photo[2],
        }
        if task.base:
            costs["base_boxes"] = _boxes_in(support.with_classes(task.base).records)
        free = {"novel_boxes": 0, "base_boxes": 0, "adapt_seconds": fits[number][1]}
        ours |= group_means(ours, task.novel, "n") | free | {"photo_seconds": per_photo[0]}
        others |= group_means(others, task.novel, "n") | group_means(others, task.base, "b") | costs
        helped |= group_means(helped, task.novel, "n") | free | {"photo_seconds": per_photo[1]}
        helped |= {
            "novel_boxes": costs["novel_boxes"],
            "adapt_seconds": fits[len(drawn) + number][1],
        }
        boxed.append(Measured("StarNet with boxes", k, helped, about))
        measured += [Measured("StarNet", k, ours, about), Measured("TFA", k, others, about)]
    notes = [
        f"{len(test.records)} photos of {Path(test.name).name}; mean ± standard deviation of "
        f"{len(draws)} draws.",
        *task.notes,
    ]
    return write_comparison(folder, measured + boxed, test.classes, task.novel, shown, notes)
