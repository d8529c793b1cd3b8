"""The paper's tables: train what each row needs, test it, and print it beside the published row."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.utils import comm

from ..config import load_config
from ..data.catalog import import_modules, load_training
from ..engine.runs import is_finished, load_trained
from ..engine.weights import new_model
from ..files import PathLike
from ..folder import OutputFolder
from ..output.tables import published, table
from .experiment import train_model
from .protocols import plan_test

logger = logging.getLogger(__name__)

_STAR = "MODEL.STARNET."
#: What each model changes in the config. "random" is never trained.
_MODELS: dict[str, list[object]] = {
    "random": [],
    "star": [],
    "separate": [_STAR + "SEPARATE_BACKBONE", True],
    "linear": [_STAR + "SCORER", "LinearlyTrainedStarScorer"],
    "prototype": [_STAR + "SCORER", "GradCAMScorer"],
}


class Row(NamedTuple):
    name: str
    model: str
    #: Switches that are applied at test time.
    switches: Sequence[object] = ()


def _ablation(name: str, stages: tuple[int, ...], attend: bool = True) -> Row:
    switches = [_STAR + "STAGES", stages, _STAR + "ATTEND", attend, _STAR + "ITERATIVE_NMS", False]
    return Row(name, "star", switches)


_DETECTORS = [
    Row("prototypes + Grad-CAM", "prototype"),
    Row("random + star head", "random"),
    Row("pretrained + star head", "linear"),
    Row("StarNet", "star"),
]
#: Each table's protocol, its columns as (shots, figure), and the rows that we run.
_TABLES = {
    1: ("detection", [(1, "AP30"), (1, "AP50"), (5, "AP30"), (5, "AP50")], _DETECTORS),
    2: (
        "classification",
        [(1, "accuracy"), (5, "accuracy")],
        [Row("StarNet, shared backbone", "star"), Row("StarNet, separate backbones", "separate")],
    ),
    3: (
        "classification",
        [(1, "accuracy")],
        [
            _ablation("unattended stage 2", (2,), attend=False),
            _ablation("stage 1", (1,)),
            _ablation("stage 2", (2,)),
            _ablation("full StarNet", (1, 2)),
            Row("full StarNet with iterative NMS, separate backbones", "separate"),
        ],
    ),
    4: ("detection", [(1, "AP_IoP"), (5, "AP_IoP")], [_DETECTORS[0], _DETECTORS[-1]]),
}


def _model(row: Row, config: PathLike, output: PathLike, overrides: Sequence[object]) -> Any:
    settings = [*overrides, *_MODELS[row.model], "OUTPUT_DIR", str(Path(output, row.model))]
    cfg = load_config(config, settings)
    if row.model == "random":
        return new_model(load_config(config, [*settings, "MODEL.WEIGHTS", ""]))
    if not is_finished(cfg):
        train_model(cfg, load_training(cfg.DATASETS.TRAIN), resume=True)
    model = new_model(load_config(config, [*settings, *row.switches, "MODEL.WEIGHTS", ""]))
    load_trained(cfg, model)
    return model


def paper_table(
    number: int, config: PathLike, output: PathLike, overrides: Sequence[object] = ()
) -> str:
    """Returns the table as Markdown. Models in `output` are reused, and unfinished ones resumed."""
    protocol, columns, rows = _TABLES[number]
    cfg = load_config(config)
    settings: list[object] = ["EPISODES.TEST.SHOTS", tuple(sorted({shots for shots, _ in columns}))]
    if (cfg.EPISODES.TEST.PROTOCOL, number) != ("dataset", 1):  # As Table 1's VOC rows are.
        settings += ["EPISODES.TEST.PROTOCOL", protocol]
        settings += ["EPISODES.TEST.COUNT", 500 if protocol == "detection" else 1000]
    cfg = load_config(config, [*settings, *overrides])
    import_modules(cfg.DATASETS.MODULES)
    with OutputFolder(output, [f"table{number}.md"]) as folder:
        test = plan_test(cfg)
        lines = []
        for row in rows:
            logger.info("Table %d: %s", number, row.name)
            figures = test(_model(row, config, folder.path, overrides))
            if not comm.is_main_process():
                continue
            cells = []
            for shots, key in columns:
                interval = figures.get(f"{shots}shot/{key}_95")
                cells.append(
                    f"{figures[f'{shots}shot/{key}']:.1f}"
                    + (f" ± {interval:.1f}" if interval else "")
                )
            lines.append([row.name, "ours: " + ", ".join(cfg.DATASETS.TEST), *cells])
        for dataset, theirs in published(number).items():
            lines += [[name, f"paper: {dataset}", *values] for name, values in theirs.items()]
        text = table(
            lines, ["method", "source", *(f"{shots}-shot {key}" for shots, key in columns)]
        )
        if comm.is_main_process():
            folder.write(f"table{number}.md", text + "\n")
            logger.info(text)
    return text
