"""AP50 on fixed tasks, by what the user gives.

python benchmarks/fields.py FIELDS --more MORE

FIELDS holds tasks, as for `starnet-d2 compare --tasks`. MORE holds a dataset for each, under the
same name, of other photos of its classes.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from sets import Photos, exported_ap50, field, with_one_box

from starnet_d2 import StarNetPredictor
from starnet_d2.data.records import Record, drawn_boxes
from starnet_d2.data.supports import Given
from starnet_d2.data.tasks import list_tasks
from starnet_d2.engine.predictor import detector_config
from starnet_d2.errors import exit_on_error
from starnet_d2.evaluation.draws import fit_draws
from starnet_d2.logs import start_logging
from starnet_d2.output.tables import table
from starnet_d2.presets import MIN_SCORE
from starnet_d2.workflows.train import train

_CORRECTED = 10


class Task:
    """Each method is a row. The queries' passes through the backbone are shared."""

    def __init__(self, folder: Path, more: Path | None) -> None:
        self.folder, self.more, self.draw = folder, more and more / folder.name, field(folder)
        self.photos = Photos()

    def _ap50(self, predictor: StarNetPredictor, records: list[Record] | None = None) -> float:
        test = self.draw.test.with_records(records or self.draw.test.records)
        return self.photos.ap50(
            predictor.model, predictor.fitted, test.with_classes(predictor.classes)
        )

    def _from_whole_photos(self, weights: Path | None = None) -> StarNetPredictor:
        predictor = StarNetPredictor(detector_config(weights=weights))
        files = ([record["file_name"] for record in own] for own in self.draw.supports)
        predictor.add_classes(dict(zip(self.draw.test.classes, files)))
        return predictor

    @cached_property
    def _plain(self) -> StarNetPredictor:
        return self._from_whole_photos()

    @cached_property
    def _boxed(self) -> StarNetPredictor:
        return StarNetPredictor.from_dataset(self.folder / "labelled")

    def whole(self) -> float:
        return self._ap50(self._plain)

    def boxes(self) -> float:
        return self._ap50(self._boxed)

    def one_box(self) -> float:
        predictor = StarNetPredictor()
        [fitted] = fit_draws(predictor.cfg, predictor.model, [with_one_box(self.draw)], True)
        predictor.use(self.draw.test.classes, fitted)
        return self._ap50(predictor)

    def corrections_add(self) -> float:
        """The queries that the report offers first get their true boxes. The rest are scored."""

        def doubt(record: Record) -> float:
            output = self.photos.detect(self._plain.model, self._plain.fitted, record)
            near = 1 - 4 * (output["instances"].scores[:20] - MIN_SCORE).abs()
            return float(near.relu().sum())

        records, names = (
            sorted(self.draw.test.records, key=doubt, reverse=True),
            self.draw.test.classes,
        )
        predictor, rest = self._from_whole_photos(), records[_CORRECTED:]
        for record in records[:_CORRECTED]:
            boxes = [(names[label], box) for label, box in drawn_boxes(record)]
            predictor.add([Given(record["file_name"], sorted(dict(boxes)), boxes, checked=True)])
        return self._ap50(predictor, rest) - self._ap50(self._plain, rest)

    def trained(self) -> float:
        with tempfile.TemporaryDirectory() as output:
            return self._ap50(self._from_whole_photos(train(str(self.more), output)))

    def many_boxes(self) -> float:
        return self._ap50(StarNetPredictor.from_dataset(str(self.more)))

    def whole_exported(self) -> float:
        return exported_ap50(self._plain, self.draw.test)

    def boxes_exported(self) -> float:
        return exported_ap50(self._boxed, self.draw.test)


ROWS: dict[str, Callable[[Task], float]] = {
    name: method for name, method in vars(Task).items() if not name.startswith("_")
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields")
    parser.add_argument("--more", type=Path, help="for the rows trained and many_boxes")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    args = parser.parse_args()
    start_logging(plain=True)
    rows = [row for row in args.rows if args.more or row not in ("trained", "many_boxes")]
    columns: dict[str, list[float]] = {}
    for folder in list_tasks(args.fields):
        task, columns[folder.name] = Task(folder, args.more), []
        for row in rows:
            start = time.perf_counter()
            columns[folder.name].append(figure := ROWS[row](task))
            print(
                f"{folder.name}, {row}: {figure:.1f} in {time.perf_counter() - start:.0f} s",
                flush=True,
            )
    lines = [
        [row, *(f"{figure:.1f}" for figure in (*own, np.mean(own)))]
        for row, own in zip(rows, zip(*columns.values()))
    ]
    print(table(lines, ["AP50", *columns, "mean"]))


if __name__ == "__main__":
    with exit_on_error():
        main()
