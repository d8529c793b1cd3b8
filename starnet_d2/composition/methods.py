"""Every method, fitted on the seen pairs and scored on held-out photos."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from torch import Tensor

from .network import Compose, from_table, train_network
from .primitives import Labelled, Primitives, matches
from .selection import Choice, candidates, choose

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

#: From (N, D + 1) features and (P, 2) pairs to (N, P) scores.
Method = Callable[[Tensor, Tensor], Tensor]
Figures = dict[str, float | None]


@torch.no_grad()
def embed_words(words: Sequence[str]) -> Tensor:
    """Raises ImportError without the `text` extra, and OSError without the model."""
    from transformers import AutoModel, AutoTokenizer
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    tokens = AutoTokenizer.from_pretrained(TEXT_MODEL)(
        list(words), padding=True, return_tensors="pt"
    )
    states = AutoModel.from_pretrained(TEXT_MODEL, use_safetensors=True)(**tokens).last_hidden_state
    return (states * tokens["attention_mask"][..., None]).sum(1)


def fit_methods(
    data: Labelled, photos: Tensor, attributes: int, objects: int, embeddings: Tensor | None = None
) -> tuple[dict[str, Method], Compose, Choice]:
    """The methods by name, and the default's classifiers and how they were chosen."""
    primitives = Primitives.fit(data, attributes, objects)
    choice = choose(data, photos, attributes, objects)
    chosen, seen = candidates(data, primitives, choice.name)[choice.name], data.pairs.unique(dim=0)

    def composed(pairs: Tensor) -> Tensor:
        weights = chosen(pairs) * choice.scale
        weights[:, -1] -= choice.seen_penalty * matches(pairs, seen).any(1)
        return weights

    def learned(table: Tensor) -> Method:
        compose = train_network(from_table(table, primitives.rows), data)
        return lambda features, pairs: features @ compose(pairs).T

    parts = primitives.log_probabilities
    methods: dict[str, Method] = {
        "individual_attribute": lambda *both: parts(*both)[0],
        "individual_object": lambda *both: parts(*both)[1],
        "individual_max": lambda *both: torch.maximum(*parts(*both)),
        "visual_product": lambda *both: torch.add(*parts(*both)),
        **({} if embeddings is None else {"label_embeddings": learned(embeddings)}),
        "transformation_network": learned(primitives.svms),
        "composed": lambda features, pairs: (features @ composed(pairs).T).log_softmax(1),
    }
    return methods, composed, choice


def _figures(scores: Tensor, truth: Tensor, photos: Tensor) -> Figures:
    """Top-k on `photos`, and mAP over their pairs, of (N, P) scores. Ties count as a guess."""
    if not photos.any():
        return dict.fromkeys(("top1", "top2", "top3", "mAP"))
    own = scores[truth][photos, None]
    above, tied = (scores[photos] > own).sum(1), (scores[photos] == own).sum(1)
    figures: Figures = {
        f"top{k}": 100 * float(((k - above) / tied).clamp(0, 1).mean()) for k in (1, 2, 3)
    }
    columns = truth[photos].any(0).nonzero()[:, 0]
    precisions = [
        average_precision_score(truth[:, c].numpy(), scores[:, c].numpy()) for c in columns
    ]
    return {**figures, "mAP": 100 * float(np.mean(precisions))}


def measure(method: Method, test: Labelled, pairs: Tensor, unseen: Tensor) -> Figures:
    """`unseen` is a mask over `pairs`. Keys with `_alone` choose among their own kind of pair."""
    scores, truth = method(test.features, pairs), matches(test.pairs, pairs)
    figures: Figures = {}
    for suffix in ("", "_alone"):
        sides = {}
        for side, columns in (("seen", ~unseen), ("unseen", unseen)):
            photos = truth[:, columns].any(1)
            narrowed = (scores[photos][:, columns], truth[photos][:, columns], photos[photos])
            sides[side] = _figures(*narrowed) if suffix else _figures(scores, truth, photos)
        for key, a in sides["seen"].items():
            b = sides["unseen"][key]
            harmonic = None if a is None or b is None else 2 * a * b / max(a + b, 1e-9)
            figures |= {
                f"seen_{key}{suffix}": a,
                f"unseen_{key}{suffix}": b,
                f"harmonic_{key}{suffix}": harmonic,
            }
    return figures
