"""This checkout beside another, such as the last release, through Python and the command line.

python benchmarks/versus.py OTHER TASK... --keep DIR

Each TASK has `support/` and `query/`. The detectors are made once, untimed, and kept in DIR.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import hardware

from starnet_d2.data.listing import list_photos
from starnet_d2.output.tables import table

_QUERIES = 8
_MAKE = """
import sys, starnet_d2
starnet_d2.StarNetPredictor.from_folder(sys.argv[1]).save(sys.argv[2])
"""
_TIME = """
import sys, time, starnet_d2
predictor, photos = starnet_d2.StarNetPredictor.load(sys.argv[1]), sys.argv[2:]
predictor(photos[0])
start = time.perf_counter()
predictor(photos)
print((time.perf_counter() - start) / len(photos))
"""


def python(checkout: Path, *arguments: str | Path) -> str:
    """What it prints. The folder that Python starts in comes first on its path."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=checkout, check=True, capture_output=True, text=True).stdout


def measure(checkout: Path, task: Path, detector: Path) -> tuple[float, float]:
    """Milliseconds a photo in Python, and seconds for the whole command."""
    if not detector.exists():
        python(checkout, "-c", _MAKE, task / "support", detector)
    photos = list_photos(task / "query")[:_QUERIES]
    each = float(python(checkout, "-c", _TIME, detector, *photos).split()[-1])
    with tempfile.TemporaryDirectory() as output:
        start = time.perf_counter()
        python(checkout, "-m", "starnet_d2", "detect", detector, *photos, "--output", output)
        return 1000 * each, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, required=True, metavar="DIR")
    args = parser.parse_args()
    args.keep.mkdir(parents=True, exist_ok=True)
    checkouts, rows = {"ours": Path(__file__).parents[1], "other": args.other}, []
    for task in map(Path.resolve, args.tasks):
        each, whole = zip(
            *(
                measure(checkout, task, args.keep.resolve() / f"{task.name}-{name}.pt")
                for name, checkout in checkouts.items()
            )
        )
        rows.append([task.name, *(f"{ms:.0f}" for ms in each), *(f"{s:.1f}" for s in whole)])
    print(hardware())
    print(table(rows, ["task", "Python, ms a photo", "other", "command, s", "other"]))


if __name__ == "__main__":
    main()
