"""A plot of precision against recall."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from ..evaluation.threshold import ThresholdEvaluator
from ..presets import MIN_SCORE

_MOST_NAMED = 12


def precision_and_recall(evaluator: ThresholdEvaluator, classes: Sequence[str]) -> bytes:
    """A PNG with a curve for all classes and one for each, and a dot at the threshold."""
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    lines, names = [], ["all classes", *classes[:_MOST_NAMED]]
    for label in (None, *range(len(names) - 1)):
        scores, precisions, recalls = evaluator.curve(label)
        last = int((scores >= MIN_SCORE).sum()) - 1
        style = {"color": "black", "linewidth": 2} if label is None else {"linewidth": 1}
        lines += axes.plot(
            100 * recalls, 100 * precisions, "-o", markevery=[last] if last >= 0 else [], **style
        )
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 101), ylim=(0, 101))
    legend = figure.legend(
        lines, [name[:30] for name in names], loc="outside right upper", fontsize="small"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    return buffer.getvalue()
