"""Supports and photos in; boxes, a report and labels out."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detectron2.utils import comm

from ..data.listing import SUFFIXES, list_photos
from ..data.support_folder import read_support_folder
from ..engine.detector_file import require_replaceable
from ..engine.encoding import progress
from ..engine.predictor import StarNetPredictor, detector_config
from ..errors import InputError, listing
from ..files import PathLike, namer, stamp
from ..folder import OutputFolder
from ..output.journal import Journal
from ..output.labels import Result, coco_json, export
from ..output.report import REPORT_FILES, Report
from ..presets import MIN_SCORE

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DetectorSource:
    """A folder of supports, a saved detector, or a composer with `pairs`; and what to add to it."""

    support: str
    preset: str = "default"
    weights: str | None = None
    overrides: Sequence[object] = ()
    add: Sequence[str] = ()
    unwanted: Sequence[str] = ()
    unlabelled: Sequence[str] = ()
    pairs: Sequence[str] = ()
    layout: str | None = None

    def open(self, protect: Callable[[list[Any]], None] = lambda _: None) -> StarNetPredictor:
        """`protect` is shown every file that will be read."""
        saved = Path(self.support).expanduser().is_file()
        others = [*self.unwanted, *self.unlabelled]
        sources = [*self.add] if saved else [self.support, *self.add]
        folders = [read_support_folder(source, others, self.layout) for source in sources]
        shown = [photo for classes in folders for photos in classes.values() for photo in photos]
        extra = [photo for other in others for photo in list_photos(os.path.expanduser(other))]
        protect([self.support, self.weights, *shown, *extra])
        if not saved and not self.pairs:
            predictor = StarNetPredictor(detector_config(self.preset, self.weights, self.overrides))
        elif self.weights or self.preset != "default":
            raise InputError(
                f"{self.support} holds its own model. Leave out --weights and --preset."
            )
        elif self.pairs:
            predictor = StarNetPredictor.from_composer(
                self.support, self.pairs, overrides=self.overrides
            )
        else:
            predictor = StarNetPredictor.load(self.support, overrides=self.overrides)
        for classes in folders:
            predictor.add_classes(classes)
        predictor.add_unwanted(self.unwanted)
        predictor.add_unlabelled(self.unlabelled)
        return predictor


@dataclass
class Summary:
    photos: int = 0
    with_boxes: int = 0
    reused: int = 0
    boxes: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)


def list_queries(queries: Sequence[PathLike]) -> list[str]:
    """Each photo once, by the path that it was given under."""
    files: dict[str, str] = {}
    for query in queries:
        for file in list_photos(os.path.expanduser(query)):
            files.setdefault(os.path.abspath(file), os.path.normpath(file))
    if not files:
        raise InputError(f"There is no photo ({listing(SUFFIXES)}) in {listing(queries)}.")
    return list(files.values())


def _detect_share(
    predictor: StarNetPredictor, files: list[str], report: Report, journal: Journal
) -> dict[str, str]:
    """Journal this process's photos. Returns a message for each that could not be read."""
    share, failures = files[comm.get_rank() :: comm.get_world_size()], {}
    with progress(len(share), "Detecting") as bar:
        for file, result in zip(share, predictor.stream(share, report.lowest_score)):
            if isinstance(result, InputError):
                failures[file] = str(result)
            else:
                journal.add(report.result(file, result[0], result[1]["instances"]))
            bar.update()
    return failures


def detect(
    source: DetectorSource,
    queries: Sequence[PathLike],
    output: PathLike,
    min_score: float = MIN_SCORE,
    exports: Sequence[str] = (),
    save: PathLike | None = None,
) -> Summary | None:
    """Run again, it continues where it stopped. Returns None on all but the first process."""
    files = list_queries(queries)
    if save:
        require_replaceable(save)
    with OutputFolder(output, ["detections.json", *REPORT_FILES, *exports]) as folder:
        folder.protect([*files, save])
        return _detect(source.open(folder.protect), files, folder, min_score, exports, save)


def _detect(
    predictor: StarNetPredictor,
    files: list[str],
    folder: OutputFolder,
    min_score: float,
    exports: Sequence[str],
    save: PathLike | None,
) -> Summary | None:
    short = namer(files)
    report = Report(folder, predictor.cfg, predictor.model, predictor.fitted, min_score, short)
    journal = Journal(
        folder, f"{predictor.fingerprint()}-{report.lowest_score:.6f}", comm.get_rank()
    )
    if comm.is_main_process():
        if save:
            predictor.save(save)
        if journal.drop_other_runs():
            logger.info("The supports or settings have changed, so all photos are done anew.")
    done = journal.index()
    waiting = [file for file in files if stamp(file) not in done]
    comm.synchronize()
    shares = comm.all_gather(_detect_share(predictor, waiting, report, journal))
    if not comm.is_main_process():
        return None

    done = journal.index()
    places = [done[key] for key in map(stamp, files) if key in done]

    def kept() -> Iterator[Result]:
        for result in journal.read(places):
            yield {
                **result,
                "detections": [d for d in result["detections"] if d["score"] >= min_score],
            }

    summary = Summary(len(places), reused=len(files) - len(waiting))
    failures = {file: message for share in shares for file, message in share.items()}
    summary.failures = list(failures.values())
    if (lost := len(files) - len(places) - len(summary.failures)) > 0:
        raise InputError(
            f"The results of {lost} photos are not in {folder.path}. Either the photos changed "
            "during the run, or its machines do not share that folder. Mend that, and run it again."
        )
    if not places:
        raise InputError(f"No photo could be read, so nothing was written. {summary.failures[0]}")
    for result in kept():
        summary.with_boxes += bool(result["detections"])
        summary.boxes.update(predictor.classes[one["label"]] for one in result["detections"])
    notes = [message.replace(file, short(file)) for file, message in failures.items()]
    with folder.together():
        folder.write("detections.json", coco_json(predictor.classes, kept))
        report.write(predictor.classes, journal.read(places), notes)
        for layout in exports:
            export(layout, folder, predictor.classes, kept)
    return summary
