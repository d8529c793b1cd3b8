"""Detecting in a video, with nothing held in memory for the frames that are done."""

import math
from collections import deque
from collections.abc import Iterator

from PIL import Image

from ..data.videos import length, read_frames
from ..engine.predictor import StarNetPredictor
from ..errors import InputError
from ..journal import FrameLog
from ..output.report import Report
from ..streams import progress

#: The report keeps a copy of about this many frames of a video, evenly spaced.
MOST_SHOWN = 2000


def _detect(predictor: StarNetPredictor, report: Report, log: FrameLog) -> None:
    last, every = log.resume(), log.every
    if log.finished:
        return
    count, waiting, failure = math.ceil(length(log.video) / every), deque(), []  # type: ignore[var-annotated]
    spacing = every * max(1, math.ceil(count / MOST_SHOWN))

    def images() -> Iterator[Image.Image]:
        try:
            for frame in read_frames(log.video, lambda n: n > last and n % every == 0):
                waiting.append(frame[:2])
                yield frame.image
        except InputError as error:  # The frames that are under way are finished first.
            failure.append(error)

    with progress(count, "Frames", "frame") as bar:
        bar.update((last + every) // every)
        for result in predictor.stream(images(), report.lowest_score):
            assert isinstance(result, tuple)
            number, time = waiting.popleft()
            shown = number % spacing == 0 and number < 2 * MOST_SHOWN * spacing
            log.add(report.result(log.video, *result, shown) | {"frame": number, "time": time})
            bar.update()
    if failure:
        raise failure[0]
    log.finish()


def detect_in_video(predictor: StarNetPredictor, report: Report, log: FrameLog) -> str:
    """Log each frame that is not logged yet. Returns what went wrong, if anything."""
    try:
        _detect(predictor, report, log)
    except InputError as error:
        return str(error)
    return ""
