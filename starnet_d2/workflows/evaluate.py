"""How well does detection do on a dataset of the user's?"""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.utils import comm

from ..data.catalog import Split, load_split
from ..data.episodes import classes_with
from ..data.records import Record, is_ignored, verified
from ..engine.detector_file import require_replaceable
from ..engine.predictor import StarNetPredictor
from ..errors import InputError, listing
from ..evaluation.draws import Figures, SupportDraw, draw_of, fit_draws, run_draws, subset
from ..evaluation.matching import match_photo
from ..evaluation.threshold import ThresholdEvaluator
from ..files import PathLike, namer
from ..folder import OutputFolder
from ..modeling.decoders.base import rescored
from ..modeling.fitting import Fitted
from ..modeling.photo import Photo
from ..output.labels import Result
from ..output.report import REPORT_FILES, Report
from ..output.tables import class_rows, over_draws, table
from ..presets import MIN_SCORE
from .protocols import verified_draws

logger = logging.getLogger(__name__)

_NEAR_ZERO = 5.0
_MOST_PHOTOS_SHOWN = 1000
_MOST_CONFUSIONS = 12


@dataclass(frozen=True)
class Draws:
    """How supports are drawn from the dataset."""

    shots: int = 5
    count: int = 3
    seed: int = 0
    boxes: bool = False


def scorable(split: Split, shots: int) -> tuple[Split, list[str]]:
    """The split without the classes that have too few photos, and their names."""
    shared = {r["file_name"] for r in split.support.records} & {
        r["file_name"] for r in split.test.records
    }
    enough = set(classes_with(split.support, shots + bool(shared))) & set(
        classes_with(split.test, 1)
    )
    kept = [name for name in split.test.classes if name in enough]
    if not kept:
        most = max(map(len, split.support.photos_of))
        raise InputError(
            f"No class of {split.test.name} has {shots} photos for supports and one more to "
            f"score. The largest has {most}: lower --shots, or add photos."
        )
    left_out = [name for name in split.test.classes if name not in enough]
    return Split(*(dataset.with_classes(kept) for dataset in split)), left_out


def _why_near_zero(
    name: str, supports: Sequence[Record], label: int, figures: dict[str, float]
) -> str:
    mixed = sum(record["labels"] != [label] for record in supports)
    causes = [f"{mixed} of its {len(supports)} supports also show another class."] if mixed else []
    if figures.get(f"AP30-{name}", 0) > 4 * _NEAR_ZERO:
        causes.append("Its AP30 is far higher: it is found, but boxed loosely.")
    return " ".join(
        [f"{name} scores near 0.", *causes, "Check what was taken for the object in its supports."]
    )


def _judged(result: Result, record: Record, output: dict[str, Any]) -> Result:
    """With each box's verdict, and each object with the score of the box that found it."""
    matches = match_photo(output["instances"], record, [0.5])
    finders = {}
    for one, outcome, nearest in zip(result["detections"], matches.outcomes[0], matches.nearest):
        one["verdict"] = {1: "right", 0: "wrong"}.get(outcome)
        if outcome == 1:
            finders[nearest] = one["score"]
    truth = [
        {"label": one["category_id"], "box": one["bbox"], "score": finders.get(number, -1)}
        for number, one in enumerate(record["annotations"])
        if not is_ignored(one)
    ]
    return {**result, "truth": truth}


def _own_draw(predictor: StarNetPredictor, split: Split) -> tuple[SupportDraw, list[str]]:
    """The test of a saved detector, without its own supports; and the classes that it lacks."""
    unknown = [name for name in split.test.classes if name not in predictor.classes]
    if unknown == split.test.classes:
        raise InputError(
            f"The detector has none of the classes of {split.test.name} ({listing(unknown, 5)}). "
            f"Its own are {listing(predictor.classes, 5)}."
        )
    [test] = verified([split.test.with_classes(predictor.classes)])
    own = [record for record in test.records if predictor.holds(record["file_name"])]
    return draw_of(0, [[] for _ in test.classes] + [own], test), unknown


def _with_precision(
    fitted: Fitted, judge: ThresholdEvaluator, classes: Sequence[str], precision: float
) -> tuple[Fitted, dict[str, float | None]]:
    """Each class's threshold becomes a score of 0.5. One that has none is left as it is."""
    found = [judge.threshold_for(label, precision) for label in range(len(classes))]
    thresholds = torch.tensor([MIN_SCORE if one is None else one - 1e-5 for one in found])
    midpoints = rescored(thresholds, 1 - fitted.midpoints)
    return fitted._replace(midpoints=midpoints), dict(zip(classes, found))


def _results(
    drawn: Sequence[SupportDraw], figures: Sequence[Figures], short: Callable[[str], str]
) -> dict[str, Any]:
    classes, (means, spreads) = drawn[0].test.classes, over_draws(figures)
    keys = [key for key in means if "-" not in key]
    return {
        **{key: means[key] for key in keys},
        "std": {key: spreads[key] for key in keys},
        "classes": {name: {key: means.get(f"{key}-{name}") for key in keys} for name in classes},
        "shots": drawn[0].shots or None,
        "metric": drawn[0].test.metric if "AP50" in keys else "accuracy",
        "draws": [
            {
                **{key: own.get(key) for key in keys},
                "photos_scored": len(one.test.records),
                "supports": {
                    n: [short(r["file_name"]) for r in c] for n, c in zip(classes, one.supports)
                },
            }
            for one, own in zip(drawn, figures)
        ],
    }


def evaluate(
    predictor: StarNetPredictor,
    dataset: PathLike,
    output: PathLike,
    draws: Draws = Draws(),  # noqa: B008
    layout: str | None = None,
    max_photos: int = 0,
    precision: float | None = None,
    save: PathLike | None = None,
) -> dict[str, Any]:
    """Score a detector, or if it has no class yet, its model on `draws` of supports.

    `precision` and `save` are of the first draw. Returns what it writes to `results.json`;
    nothing on all but the first process.
    """
    split = load_split(dataset, layout)
    split = split._replace(test=subset(split.test, max_photos))
    if (precision or draws.boxes) and not split.test.has_boxes:
        raise InputError(f"{dataset} has no boxes, which --precision and --boxes need.")
    if save:
        require_replaceable(save)
    if predictor.classes:
        own, left_out = _own_draw(predictor, split)
        drawn, why, notes = [own], "which the detector lacks", []
    else:
        split, left_out = scorable(split, draws.shots)
        drawn = verified_draws(split, [draws.shots], draws.count, draws.seed)
        why = f"with too few photos for {draws.shots}-shot"
        given = ", with the supports' boxes" if draws.boxes else ""
        notes = [
            f"{draws.shots}-shot{given}; mean ± standard deviation of {draws.count} support draws."
        ]
    if left_out:
        notes.insert(0, f"Left out, {why}: {listing(left_out, 200)}.")
    files = [record["file_name"] for part in split for record in part.records]
    with OutputFolder(output, ["results.json", *REPORT_FILES]) as folder:
        folder.protect([*files, save])
        cfg, model, test = predictor.cfg, predictor.model, drawn[0].test
        fitted = (
            [predictor.fitted] if predictor.classes else fit_draws(cfg, model, drawn, draws.boxes)
        )
        report, judge = Report(folder, fitted[0], MIN_SCORE, namer(files)), ThresholdEvaluator(test)
        shown: list[Result] = []

        def observe(number: int, record: Record, photo: Photo, output: dict[str, Any]) -> None:
            if number == 0:
                judge.process([record], [output])
            if number == 0 and len(shown) * comm.get_world_size() < _MOST_PHOTOS_SHOWN:
                result = report.result(record["file_name"], photo, output)
                shown.append(_judged(result, record, output) if test.has_boxes else result)

        figures = run_draws(cfg, model, drawn, fitted, observe)
        photos = [result for share in comm.gather(shown) for result in share]
        judge.evaluate()
        if not comm.is_main_process():
            return {}
        results = _results(drawn, figures, namer(files)) | {"left_out": left_out}
        if precision:
            fitted[0], results["thresholds"] = _with_precision(
                fitted[0], judge, test.classes, precision
            )
        if save:
            predictor.use(test.classes, fitted[0])
            predictor.save(save)
        _write(folder, report, drawn[0], figures, judge, results, photos, notes)
    return results


def _write(
    folder: OutputFolder,
    report: Report,
    first: SupportDraw,
    figures: Sequence[Figures],
    judge: ThresholdEvaluator,
    results: dict[str, Any],
    photos: Sequence[Result],
    notes: list[str],
) -> None:
    classes, means = first.test.classes, over_draws(figures)[0]
    main = "AP50" if first.test.has_boxes else "accuracy"
    warnings = {
        label: _why_near_zero(name, first.supports[label], label, means)
        for label, name in enumerate(classes)
        if means.get(f"{main}-{name}", 100) < _NEAR_ZERO
    }
    tables, plot = [class_rows(classes, figures)], b""
    if first.test.has_boxes:
        from ..output.curves import precision_and_recall  # matplotlib is slow to import.

        plot = precision_and_recall(judge, classes)
        results["confusions"] = [
            {"truth": None if true < 0 else classes[true], "given": classes[given], "boxes": count}
            for (true, given), count in judge.confusions().most_common()
        ]
        worst = results["confusions"][:_MOST_CONFUSIONS]
        rows = [[c["given"], c["truth"] or "(no other class)", str(c["boxes"])] for c in worst]
        tables += [[["wrong boxes of", "lie on", "count"], *rows]] if rows else []
    else:
        notes.append("The dataset has no boxes, so this is classification.")
    if "thresholds" in results:
        found = results["thresholds"].items()
        rows = [[name, "none reaches it" if t is None else f"{t:.3f}"] for name, t in found]
        tables.append([["class", "threshold for that precision"], *rows])
    if len(figures) > 1:
        notes.append("The photos, the plot and the confusions are of the first draw.")
    with folder.together():
        folder.write("results.json", json.dumps(results, indent=1) + "\n")
        page = report.write(classes, photos, notes, tables, warnings, plot)
    printed = (table(rows[1:], rows[0]) + "\n" for rows in tables)
    logger.info("\n".join([*printed, *notes, *warnings.values(), f"Report: {page}"]))
