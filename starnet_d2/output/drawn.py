"""Copies of photos and videos, with their boxes drawn on them."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import groupby
from typing import IO

from PIL import Image

from ..data.photos import read_photo
from ..folder import OutputFolder
from .originals import Result, Stems, with_frames
from .pictures import draw_boxes

DRAWN = "drawn"
_TICK = Fraction(1, 1000)


def _write_video(file: IO[bytes], frames: Iterable[tuple[float, Image.Image]]) -> None:
    """Each frame keeps its time, so that it plays at the speed of the original."""
    import av  # Slow to import.

    with av.open(file, "w", "mp4") as video:
        stream, tick = video.add_stream("h264", 30, options={"preset": "veryfast"}), -1
        stream.codec_context.time_base = _TICK
        for time, image in frames:
            if tick < 0:  # H.264 takes even sides.
                stream.width, stream.height = (side + side % 2 for side in image.size)
            frame, tick = av.VideoFrame.from_image(image), max(tick + 1, round(time / _TICK))
            frame.pts, frame.time_base = tick, _TICK
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


def write_drawn(folder: OutputFolder, classes: Sequence[str], results: Iterable[Result]) -> None:
    def drawn(result: Result, image: Image.Image) -> Image.Image:
        found = ((one["box"], one["label"], one["score"]) for one in result["detections"])
        return draw_boxes(image, found, classes)

    stems = Stems()
    with folder.together():
        for (name, is_video), own in groupby(
            with_frames(results), lambda pair: (pair[0]["file"], pair[1] is not None)
        ):
            with folder.open(f"{DRAWN}/{stems(name)}.{'mp4' if is_video else 'jpg'}") as file:
                if is_video:
                    _write_video(file, ((r["time"], drawn(r, image)) for r, image in own if image))
                else:
                    drawn(next(own)[0], read_photo(name)[0]).save(file, "JPEG", quality=90)
        folder.clear(DRAWN)
