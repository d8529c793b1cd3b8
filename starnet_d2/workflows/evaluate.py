"""How well does box-free detection do on a dataset of the user's?"""

import json
import logging
from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm

from ..data.catalog import Split, load_split
from ..data.episodes import classes_with
from ..data.records import Record
from ..engine.trials import fit_trials, run_trials, subset
from ..engine.weights import new_model
from ..errors import InputError, listing
from ..files import PathLike, namer
from ..folder import OutputFolder
from ..modeling.structures import Features
from ..output.labels import Result
from ..output.report import REPORT_FILES, Report
from ..output.tables import class_rows, over_draws, table
from ..presets import MIN_SCORE
from .protocols import verified_trials

logger = logging.getLogger(__name__)

_NEAR_ZERO = 5.0
_MOST_PHOTOS_SHOWN = 1000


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


def evaluate(
    cfg: CfgNode,
    dataset: PathLike,
    output: PathLike,
    shots: int = 5,
    draws: int = 3,
    seed: int = 0,
    layout: str | None = None,
    max_photos: int = 0,
) -> dict[str, Any]:
    """Returns what it writes to `results.json`; nothing on all but the first process."""
    split = load_split(dataset, layout)
    split, left_out = scorable(split._replace(test=subset(split.test, max_photos)), shots)
    notes = [f"Left out, with too few photos for {shots}-shot: {listing(left_out, 200)}."] * bool(
        left_out
    )
    trials = verified_trials(split, [shots], draws, seed)
    files = [record["file_name"] for part in split for record in part.records]
    short = namer(files)
    with OutputFolder(output, ["results.json", *REPORT_FILES]) as folder:
        folder.protect(files)
        model = new_model(cfg)
        fitted = fit_trials(cfg, model, trials)
        report = Report(folder, cfg, model, fitted[0], MIN_SCORE, short)
        shown: list[Result] = []

        def observe(record: Record, photo: Features, found: Instances) -> None:
            if len(shown) * comm.get_world_size() < _MOST_PHOTOS_SHOWN:
                shown.append(report.result(record["file_name"], photo, found))

        figures = run_trials(cfg, model, trials, fitted, observe)
        shares = comm.gather(shown)
        if not comm.is_main_process():
            return {}

        classes, (means, spreads) = split.test.classes, over_draws(figures)
        keys = [key for key in means if "-" not in key]
        main = "AP50" if "AP50" in keys else "accuracy"
        if main == "accuracy":
            notes.append("The dataset has no boxes, so this is classification.")
        warnings = {
            label: _why_near_zero(name, trials[0].supports[label], label, means)
            for label, name in enumerate(classes)
            if means.get(f"{main}-{name}", 100) < _NEAR_ZERO
        }
        results = {
            **{key: means[key] for key in keys},
            "std": {key: spreads[key] for key in keys},
            "classes": {
                name: {key: means.get(f"{key}-{name}") for key in keys} for name in classes
            },
            "left_out": left_out,
            "shots": shots,
            "metric": split.test.metric if main == "AP50" else main,
            "draws": [
                {
                    **{key: own[key] for key in keys},
                    "photos_scored": len(trial.test.records),
                    "supports": {
                        n: [short(r["file_name"]) for r in c]
                        for n, c in zip(classes, trial.supports)
                    },
                }
                for trial, own in zip(trials, figures)
            ],
        }
        rows = class_rows(classes, figures)
        notes.append(f"{shots}-shot; mean ± standard deviation of {draws} support draws.")
        photos = (result for share in shares for result in share)
        with folder.together():
            folder.write("results.json", json.dumps(results, indent=1) + "\n")
            page = report.write(
                classes, photos, [*notes, "The photos show the first draw."], rows, warnings
            )
    logger.info(
        "\n".join([table(rows[1:], rows[0]), *notes, *warnings.values(), f"Report: {page}"])
    )
    return results
