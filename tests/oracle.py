"""The paper's equations, written out literally and slowly."""

import itertools
import math

import torch


def cells_of(grid):
    return list(itertools.product(range(grid.shape[0]), range(grid.shape[1])))


def unit(grid):
    return grid / grid.norm(dim=-1, keepdim=True)


def gaussian(a, b, sigma):
    return math.exp(-0.5 * ((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2) / sigma**2)


def iterative_nms(posterior, eta):
    left = dict(posterior)
    first, peaks = max(left.values()), []
    while left and max(left.values()) >= eta * first:
        peak = max(left, key=left.get)
        peaks.append(peak)
        left = {t: v for t, v in left.items() if max(abs(t[0] - peak[0]), abs(t[1] - peak[1])) > 1}
    return peaks


def star_head(
    query, supports, labels, sigma_f, sigma_g, eta, second_query=None, second_supports=None
):
    """One query's two class scores, and its evidence on both sides for each support."""
    query, supports = unit(query), [unit(support) for support in supports]
    pooled_query = query if second_query is None else unit(second_query)
    pooled_supports = supports if second_supports is None else [unit(s) for s in second_supports]
    match = {  # Eqs. 2 and 3
        (q, index, s): torch.exp(-0.5 * (query[q] - support[s]).square().sum() / sigma_f**2)
        for q in cells_of(query)
        for index, support in enumerate(supports)
        for s in cells_of(support)
    }
    background = {q: sum(p for key, p in match.items() if key[0] == q) for q in cells_of(query)}

    best, on_queries, on_supports, query_means, support_means = [], [], [], [], []
    for index, support in enumerate(supports):
        pairs = list(itertools.product(cells_of(query), cells_of(support)))
        ratio = {(q, s): match[q, index, s] / background[q] for q, s in pairs}  # Eq. 4
        centre = (support.shape[0] / 2, support.shape[1] / 2)
        target = {(q, s): (q[0] + centre[0] - s[0], q[1] + centre[1] - s[1]) for q, s in pairs}
        belief = {
            t: sum(ratio[p] for p in pairs if target[p] == t) for t in sorted(set(target.values()))
        }
        posterior = {t: sum(a * gaussian(t, u, sigma_g) for u, a in belief.items()) for t in belief}
        best.append(max(posterior.values()))
        peaks = iterative_nms(posterior, eta) if eta else [max(posterior, key=posterior.get)]
        evidence = {
            p: ratio[p] * sum(gaussian(target[p], t, sigma_g) for t in peaks) for p in pairs
        }
        on_query = {q: sum(evidence[q, s] for s in cells_of(support)) for q in cells_of(query)}
        on_support = {s: sum(evidence[q, s] for q in cells_of(query)) for s in cells_of(support)}
        total = sum(on_query.values())  # Eq. 8
        query_means.append(sum(w * pooled_query[q] for q, w in on_query.items()) / total)
        support_means.append(
            sum(w * pooled_supports[index][s] for s, w in on_support.items()) / total
        )
        on_queries.append(torch.stack(list(on_query.values())).view(query.shape[:2]))
        on_supports.append(torch.stack(list(on_support.values())).view(support.shape[:2]))

    def class_means(values):
        return torch.stack(
            [
                torch.stack([v for v, label in zip(values, labels) if label == c]).mean(0)
                for c in range(max(labels) + 1)
            ]
        )

    stage_two = -(class_means(query_means) - class_means(support_means)).square().sum(1)  # Eq. 10
    return class_means(best), stage_two, on_queries, on_supports
