"""A linear SVM for each attribute and each object."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from torch import Tensor

_MOST_NEGATIVES = 4000


class Labelled(NamedTuple):
    features: Tensor  # (N, D + 1): centred, about unit length, and then a 1
    pairs: Tensor  # (N, 2): the numbers of the attribute and the object

    def where(self, mask: Tensor) -> "Labelled":
        return Labelled(self.features[mask], self.pairs[mask])


def matches(pairs: Tensor, others: Tensor) -> Tensor:
    """(N, P): which of (N, 2) pairs equal which of (P, 2)."""
    return (pairs[:, :1] == others[:, 0]) & (pairs[:, 1:] == others[:, 1])


def _fit_one(features: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """(2, D + 1): the SVM, and the same scaled to give log odds (Platt)."""
    if positive.all() or not positive.any():
        return np.zeros((2, features.shape[1] + 1))
    negatives = np.random.default_rng(0).permutation(np.flatnonzero(~positive))[:_MOST_NEGATIVES]
    chosen = np.concatenate([np.flatnonzero(positive), negatives])
    svm = LinearSVC(dual=False, class_weight="balanced", tol=1e-3).fit(
        features[chosen], positive[chosen]
    )
    margins = svm.decision_function(features)[:, None]
    platt = LogisticRegression().fit(margins, positive)
    weights = np.append(svm.coef_[0], svm.intercept_)
    return np.stack(
        [weights, weights * platt.coef_[0, 0] + np.append(0 * svm.coef_[0], platt.intercept_)]
    )


@dataclass(frozen=True)
class Primitives:
    """Rows are the attributes, and then the objects."""

    svms: Tensor  # (A + O, D + 1)
    calibrated: Tensor  # (A + O, D + 1)
    attributes: int

    @classmethod
    def fit(cls, data: Labelled, attributes: int, objects: int) -> "Primitives":
        members = [F.one_hot(data.pairs[:, 0], attributes), F.one_hot(data.pairs[:, 1], objects)]
        features = data.features[:, :-1].double().numpy()
        jobs = (delayed(_fit_one)(features, row) for row in torch.cat(members, 1).T.bool().numpy())
        fitted = Parallel(torch.get_num_threads(), prefer="threads")(jobs)
        svms, calibrated = torch.from_numpy(np.stack(fitted, 1)).float()
        return cls(svms, calibrated, attributes)

    def rows(self, pairs: Tensor) -> Tensor:
        """(P, 2): where each pair's two classifiers are."""
        return pairs + torch.tensor([0, self.attributes])

    def log_probabilities(self, features: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """(N, P) for each pair's attribute, and the same for its object."""
        own, rows = F.logsigmoid(features @ self.calibrated.T), self.rows(pairs)
        return own[:, rows[:, 0]], own[:, rows[:, 1]]
