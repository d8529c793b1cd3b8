"""Figures over several support draws, as numbers and as a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from tabulate import tabulate

from ..evaluation.summary import HEADLINE


def over_draws(draws: Sequence[dict[str, float]]) -> tuple[dict[str, float], dict[str, float]]:
    """Each figure's mean and standard deviation, over the draws that have it."""
    keys = dict.fromkeys(key for draw in draws for key in draw)
    values = {key: [draw[key] for draw in draws if key in draw] for key in keys}
    means = {key: float(np.mean(found)) for key, found in values.items()}
    return means, {key: float(np.std(v, ddof=min(1, len(v) - 1))) for key, v in values.items()}


def published(table: int | str) -> Any:
    """Other people's figures, from `assets/published.yaml`."""
    path = Path(__file__).parents[1] / "assets" / "published.yaml"
    return yaml.safe_load(path.read_text(encoding="utf-8"))[table]


def markdown_text(text: object) -> str:
    """Keeps a user's words from becoming a column, a tag or a link."""
    return str(text).replace("|", r"\|").replace("<", r"\<").replace("](", r"]\(")


def table(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> str:
    """Markdown, which reads well on a terminal too."""
    cells = [list(map(markdown_text, row)) for row in rows]
    return tabulate(cells, headers, "pipe", disable_numparse=True)


def class_rows(classes: Sequence[str], draws: Sequence[dict[str, float]]) -> list[list[str]]:
    """A header, a row for each class, and their mean. Precision and recall pool all boxes."""
    means, spreads = over_draws(draws)
    columns = [key for key in (*HEADLINE, "precision", "recall", "accuracy") if key in means]

    def cell(key: str) -> str:
        if key not in means:
            return "-"
        return f"{means[key]:.1f}" + (f" ± {spreads[key]:.1f}" if len(draws) > 1 else "")

    rows = [[name, *(cell(f"{key}-{name}") for key in columns)] for name in classes]
    return [["class", *columns], *rows, ["mean", *map(cell, columns)]]


def class_table(classes: Sequence[str], draws: Sequence[dict[str, float]]) -> str:
    header, *rows = class_rows(classes, draws)
    return table(rows, header)
