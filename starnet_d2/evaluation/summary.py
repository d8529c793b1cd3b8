"""The figures that both evaluators report."""

import numpy as np

#: IoU 0.3, then COCO's ten thresholds.
THRESHOLDS = (0.3, *(percent / 100 for percent in range(50, 100, 5)))
HEADLINE = ("AP30", "AP50", "AP")


def summarise(classes: list[str], precisions: np.ndarray) -> dict[str, float]:
    """From (classes, THRESHOLDS) APs. A class with no object to find is NaN, and is left out."""
    scored = ~np.isnan(precisions[:, 0])
    names = [name for name, kept in zip(classes, scored) if kept]
    rows = precisions[scored]
    columns = {"AP30": rows[:, 0], "AP50": rows[:, 1], "AP": rows[:, 1:].mean(1)}
    figures = {key: float(column.mean()) for key, column in columns.items()}
    figures["AP75"] = float(rows[:, THRESHOLDS.index(0.75)].mean())
    for key, column in columns.items():
        figures |= {f"{key}-{name}": float(value) for name, value in zip(names, column)}
    return figures
