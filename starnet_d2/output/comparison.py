"""What `starnet-d2 compare` writes: one table in three forms, a plot, and photos side by side."""

import io
import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from detectron2.structures import Boxes, Instances
from matplotlib.figure import Figure

from ..data.builtin import VOC_NOVEL
from ..data.photos import read_photo
from ..data.records import Record
from ..folder import OutputFolder
from ..presets import MIN_SCORE
from .pictures import contact_sheet, with_boxes
from .tables import markdown_text, over_draws, published, table

logger = logging.getLogger(__name__)

COMPARISON_FILES = ("results.json", "table.md", "plot.png", "photos.jpg")
#: Each figure's key in `results.json`, its key as measured, its heading, and its format.
_COLUMNS = (
    ("AP50", "nAP50", "novel AP50", ".1f"),
    ("AP30", "nAP30", "novel AP30", ".1f"),
    ("base_AP50", "bAP50", "base AP50", ".1f"),
    ("novel_boxes", "novel_boxes", "novel boxes", ",.0f"),
    ("base_boxes", "base_boxes", "base boxes", ",.0f"),
    ("adapt_seconds", "adapt_seconds", "s to adapt", ".1f"),
    ("photo_seconds", "photo_seconds", "s per photo", ".3f"),
)


class Measured(NamedTuple):
    """One method in one trial."""

    method: str
    shots: int
    figures: dict[str, float]
    about: dict[str, Any]


def _rows(measured: Sequence[Measured], novel: Sequence[str]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for one in measured:
        groups[one.method, one.shots].append(one)

    def named(figures: dict[str, float]) -> dict[str, float]:
        return {key: figures[own] for key, own, _, _ in _COLUMNS if own in figures}

    rows = []
    for (method, shots), draws in groups.items():
        means, spreads = over_draws([draw.figures for draw in draws])
        rows.append(
            {
                "method": method,
                "shots": shots,
                "published": False,
                **named(means),
                "std": {key: value for key, value in named(spreads).items() if "AP" in key},
                "classes": {name: means.get(f"AP50-{name}") for name in novel},
                "draws": [named(draw.figures) | draw.about for draw in draws],
            }
        )
    return rows


def _published_rows(novel: Sequence[str], shots: set[int]) -> list[dict[str, Any]]:
    split = next((n for n, names in VOC_NOVEL.items() if set(names) == set(novel)), None)
    figures = published("compare")
    return [
        {
            "method": method,
            "shots": k,
            "published": True,
            **dict(zip(("AP50", "base_AP50"), values)),
        }
        for method, runs in (figures[split] | figures["all"] if split else {}).items()
        for k, values in runs.items()
        if k in shots
    ]


def _table(rows: Sequence[dict[str, Any]]) -> str:
    def cell(row: dict[str, Any], key: str, form: str) -> str:
        if key not in row:
            return "-"
        spread = row["std"].get(key) if len(row.get("draws", ())) > 1 else None
        return format(row[key], form) + ("" if spread is None else f" ± {spread:.1f}")

    lines = [
        [
            "published: " * row["published"] + row["method"],
            row["shots"],
            *(cell(row, key, form) for key, _, _, form in _COLUMNS),
        ]
        for row in rows
    ]
    return table(lines, ["method", "shots", *(heading for _, _, heading, _ in _COLUMNS)])


def _plot(rows: Sequence[dict[str, Any]]) -> bytes:
    figure = Figure((9, 4), layout="constrained")
    for axes, key in zip(figure.subplots(1, 2, sharey=True), ("AP50", "AP30")):
        for number, method in enumerate(dict.fromkeys(row["method"] for row in rows)):
            own = [row for row in rows if row["method"] == method and key in row]
            if own:
                quoted = own[0]["published"]
                axes.errorbar(
                    *([row[name] for row in own] for name in ("shots", key)),
                    None if quoted else [row["std"][key] for row in own],
                    fmt=f"C{number}" + ("x:" if quoted else "o-"),
                    capsize=3,
                    label="published: " * quoted + method,
                )
        ticks = sorted({row["shots"] for row in rows})
        axes.set(xlabel="shots", xticks=ticks, title=f"Novel {key}", ylim=(0, 100))
        axes.legend(fontsize="x-small", loc="upper left")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def _side_by_side(
    shown: Sequence[tuple[Record, Instances, Instances]],
    classes: Sequence[str],
    novel: Sequence[str],
) -> bytes:
    is_novel, rows = torch.tensor([name in novel for name in classes]), []
    for record, ours, theirs in shown:
        photo, size = read_photo(record["file_name"], lambda _: (320, 320))
        objects = record["annotations"]
        truth = Instances(
            size,
            pred_boxes=Boxes(torch.tensor([one["bbox"] for one in objects])),
            pred_classes=torch.tensor([one["category_id"] for one in objects]),
        )
        theirs = theirs[(theirs.scores >= MIN_SCORE) & is_novel[theirs.pred_classes]]
        rows.append(
            [
                with_boxes(photo, truth, novel, "labels"),
                with_boxes(photo, ours[ours.scores >= MIN_SCORE], novel, "StarNet"),
                with_boxes(photo, theirs, classes, "TFA"),
            ]
        )
    buffer = io.BytesIO()
    contact_sheet(rows).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()


def write_comparison(
    folder: OutputFolder,
    measured: Sequence[Measured],
    classes: Sequence[str],
    novel: Sequence[str],
    shown: Sequence[tuple[Record, Instances, Instances]],
    notes: Sequence[str],
) -> dict[str, Any]:
    """`shown` holds photos with StarNet's finds, which count `novel`, and TFA's."""
    rows = _rows(measured, novel) + _published_rows(novel, {one.shots for one in measured})
    base = [name for name in classes if name not in novel]
    results = {"rows": rows, "novel": list(novel), "base": base, "notes": list(notes)}
    with folder.together():
        folder.write("results.json", json.dumps(results, indent=1) + "\n")
        folder.write("table.md", "\n\n".join([_table(rows), *map(markdown_text, notes)]) + "\n")
        folder.write("plot.png", _plot(rows))
        folder.write("photos.jpg", _side_by_side(shown, classes, novel))
    written = f"Wrote {', '.join(COMPARISON_FILES)} in {folder.path}."
    logger.info("\n".join([_table(rows), *notes, written]))
    return results
