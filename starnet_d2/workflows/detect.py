"""Supports and photos in; boxes, a report and labels out."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from detectron2.utils import comm

from ..data.listing import SUFFIXES, list_photos, photos_among, walk
from ..data.supports import is_stored, read_supports
from ..data.videos import is_video
from ..engine.detector_file import require_replaceable
from ..engine.predictor import StarNetPredictor, detector_config
from ..errors import InputError, listing
from ..files import PathLike, namer
from ..folder import OutputFolder
from ..journal import FrameLog, Journal
from ..output.counts import counts_csv
from ..output.labels import Result, coco_json, export
from ..output.report import REPORT_FILES, Report
from ..presets import MIN_SCORE
from ..streams import progress
from .footage import MOST_SHOWN, detect_in_video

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
    boxes: bool = True

    def open(
        self, queries: Sequence[str] = (), protect: Callable[[list[Any]], None] = lambda _: None
    ) -> StarNetPredictor:
        """Corrections may be of `queries`. `protect` is shown every file that will be read."""
        saved = is_stored(self.support)
        others = [*self.unwanted, *self.unlabelled]
        sources = [*self.add] if saved else [self.support, *self.add]
        groups = [
            read_supports(s, others, self.layout if s == sources[0] else None, self.boxes, queries)
            for s in sources
        ]
        extra = [photo for other in others for photo in list_photos(os.path.expanduser(other))]
        # A support is a copy already, so the report's own copy of a corrected photo may go.
        files = (one.photo for given in groups for one in given if not one.corrected)
        protect([self.support, self.weights, *self.add, *files, *extra])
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
        for given in groups:
            predictor.add(given)
        predictor.add_unwanted(self.unwanted)
        predictor.add_unlabelled(self.unlabelled)
        return predictor


@dataclass(frozen=True)
class Options:
    min_score: float = MIN_SCORE
    exports: Sequence[str] = ()
    save: PathLike | None = None
    #: Of a video, each such frame is taken.
    every: int = 1
    draw: bool = False

    @property
    def written(self) -> list[str]:
        drawn = ["drawn"] if self.draw else []
        return ["detections.json", "counts.csv", "report.html", *self.exports, *drawn]


@dataclass
class Summary:
    photos: int = 0  # Frames count too.
    frames: int = 0
    with_boxes: int = 0
    reused: int = 0
    boxes: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    #: Supports, as "class/name", whose object is unlike that of their class's others.
    doubtful: list[str] = field(default_factory=list)
    #: How many of the user's boxes the detector learned from.
    drawn: int = 0


def _listed(query: str, videos: bool) -> list[str]:
    """A phone keeps a clip beside each live photo, so videos count only where no photo is."""
    if not videos or not os.path.isdir(query):
        return list_photos(query)
    files = list(walk(query))
    photos, clips = photos_among(files, query), list(filter(is_video, files))
    if photos and clips:
        logger.warning("Passed over in %s: %d videos. Name them as QUERY.", query, len(clips))
    return photos or clips


def list_queries(queries: Sequence[PathLike], videos: bool = False) -> list[str]:
    """Each file once, by the path that it was given under."""
    files: dict[str, str] = {}
    for query in queries:
        for file in _listed(os.path.expanduser(query), videos):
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
                entry = report.result(file, *result)
                journal.add(file, entry, entry["copy"])
            bar.update()
    return failures


def detect(
    source: DetectorSource,
    queries: Sequence[PathLike],
    output: PathLike,
    options: Options = Options(),  # noqa: B008
) -> Summary | None:
    """Run again, it continues where it stopped. Returns None on all but the first process."""
    files = list_queries(queries, videos=True)
    if options.save:
        require_replaceable(options.save)
    with OutputFolder(output, [*options.written, *REPORT_FILES]) as folder:
        folder.protect([*files, options.save])
        return _detect(source.open(files, folder.protect), files, folder, options)


def _detect(
    predictor: StarNetPredictor, files: list[str], folder: OutputFolder, options: Options
) -> Summary | None:
    short, classes = namer(files), predictor.classes
    report = Report(folder, predictor.fitted, options.min_score, short)
    fingerprint = f"{predictor.fingerprint()}-{report.lowest_score:.6f}"
    journal, photos = Journal(folder, fingerprint), [file for file in files if not is_video(file)]
    logs = [FrameLog(folder, fingerprint, file, options.every) for file in filter(is_video, files)]
    if comm.is_main_process():
        if options.save:
            predictor.save(options.save)
        if journal.drop_other_runs():
            logger.info("The supports or settings have changed, so all photos are done anew.")
    done = journal.places(photos)
    waiting = [file for file in photos if file not in done]
    comm.synchronize()
    share = _detect_share(predictor, waiting, report, journal)
    for log in logs[comm.get_rank() :: comm.get_world_size()]:
        share[log.video] = detect_in_video(predictor, report, log)
    failures = {file: why for own in comm.all_gather(share) for file, why in own.items() if why}
    if not comm.is_main_process():
        return None

    places = list(journal.places(photos).values())
    if (lost := len(set(photos) - set(failures)) - len(places)) > 0:
        raise InputError(
            f"The results of {lost} photos are not in {folder.path}. Either the photos changed "
            "during the run, or its machines do not share that folder. Mend that, and run it again."
        )

    def kept() -> Iterator[Result]:
        for result in chain(journal.read(places), *logs):
            strong = [one for one in result["detections"] if one["score"] >= options.min_score]
            yield {**result, "detections": strong}

    summary = _summary(predictor, kept())
    summary.reused, summary.failures = len(done), list(failures.values())
    if not summary.photos:
        raise InputError(f"No photo could be read, so nothing was written. {summary.failures[0]}")
    notes = [message.replace(file, short(file)) for file, message in failures.items()]
    if summary.frames > MOST_SHOWN:
        notes.append(f"Of a long video, up to {MOST_SHOWN:,} frames are shown, evenly spaced.")
    with folder.together():
        folder.write("detections.json", coco_json(classes, kept))
        folder.write("counts.csv", counts_csv(classes, kept(), short, bool(logs)))
        report.write(classes, chain(journal.read(places), *logs), notes)
        for layout in options.exports:
            export(layout, folder, classes, kept)
        if options.draw:
            from ..output.drawn import write_drawn  # matplotlib is slow to import.

            write_drawn(folder, classes, kept())
    return summary


def _summary(predictor: StarNetPredictor, results: Iterator[Result]) -> Summary:
    summary, fitted = Summary(), predictor.fitted
    summary.drawn = sum(len(photo.marks.objects.boxes) for photo in fitted.examples.supports)
    for name, photos, finds in zip(predictor.classes, fitted.examples.classes, fitted.located):
        summary.doubtful += [f"{name}/{p.name}" for p, find in zip(photos, finds) if find.doubtful]
    for result in results:
        summary.photos += 1
        summary.frames += "frame" in result
        summary.with_boxes += bool(result["detections"])
        summary.boxes.update(predictor.classes[one["label"]] for one in result["detections"])
    return summary
