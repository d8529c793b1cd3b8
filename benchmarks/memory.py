"""Peak memory of `starnet-d2 detect` as the job grows, on Linux.

It reads VOC 2007 from $DETECTRON2_DATASETS. All four jobs take about an hour on two cores.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

from timing import hardware

from starnet_d2.data.builtin import datasets_root
from starnet_d2.data.listing import list_photos
from starnet_d2.errors import exit_on_error
from starnet_d2.output.tables import table

#: Classes, photos of each, and queries.
JOBS = {
    "1000-photos": (5, 5, 1000),
    "10000-photos": (5, 5, 10_000),
    "1000-classes": (1000, 5, 20),
    "100-shots": (1, 100, 20),
}


def link(folder: Path, photos: Sequence[str]) -> None:
    folder.mkdir(parents=True)
    for number, photo in enumerate(photos):
        (folder / f"{number}.jpg").symlink_to(photo)


def measure(job: str, size: int, scratch: Path) -> list[str]:
    classes, shots, queries = JOBS[job]
    photos = cycle(list_photos(datasets_root() / "VOC2007" / "JPEGImages"))
    for label in range(classes):
        link(scratch / "supports" / str(label), list(islice(photos, shots)))
    link(scratch / "queries", list(islice(photos, queries)))
    command = ["detect", "supports", "queries", "--output", "found", "--size", str(size)]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "starnet_d2", *command], cwd=scratch)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{job} failed.")
    took, page = time.perf_counter() - start, scratch / "found" / "report.html"
    sizes = usage.ru_maxrss * 1024, page.stat().st_size
    return [job, f"{took:.0f}", *(f"{size / 1e6:.0f}" for size in sizes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--size", type=int, default=448)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work here, and leave the output")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [measure(job, args.size, Path(args.keep or scratch, job)) for job in args.jobs]
    print(hardware())
    print(table(rows, ["job", "seconds", "peak MB", "report.html, MB"]))


if __name__ == "__main__":
    with exit_on_error():
        main()
