"""Figures over several support draws, as numbers and as a table."""

from collections.abc import Sequence

import numpy as np
from tabulate import tabulate

from ..evaluation.summary import HEADLINE


def over_draws(draws: Sequence[dict[str, float]]) -> tuple[dict[str, float], dict[str, float]]:
    """Each figure's mean and standard deviation, over the draws that have it."""
    keys = dict.fromkeys(key for draw in draws for key in draw)
    values = {key: [draw[key] for draw in draws if key in draw] for key in keys}
    means = {key: float(np.mean(found)) for key, found in values.items()}
    return means, {key: float(np.std(v, ddof=min(1, len(v) - 1))) for key, v in values.items()}


def table(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> str:
    """Markdown, which reads well on a terminal too."""
    cells = [[str(cell).replace("|", r"\|").replace("<", r"\<") for cell in row] for row in rows]
    return tabulate(cells, headers, "pipe", disable_numparse=True)


def class_rows(classes: Sequence[str], draws: Sequence[dict[str, float]]) -> list[list[str]]:
    """A header, a row for each class, and their mean."""
    means, spreads = over_draws(draws)
    columns = [key for key in (*HEADLINE, "accuracy") if key in means]

    def cell(key: str) -> str:
        if key not in means:
            return "-"
        return f"{means[key]:.1f}" + (f" ± {spreads[key]:.1f}" if len(draws) > 1 else "")

    rows = [[name, *(cell(f"{key}-{name}") for key in columns)] for name in classes]
    return [["class", *columns], *rows, ["mean", *map(cell, columns)]]


def class_table(classes: Sequence[str], draws: Sequence[dict[str, float]]) -> str:
    header, *rows = class_rows(classes, draws)
    return table(rows, header)
