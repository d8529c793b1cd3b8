import oracle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from starnet_d2.modeling.scorers.base import rival_cross_entropy
from starnet_d2.modeling.star import StarHead, StarSupports
from starnet_d2.modeling.star.votes import find_peaks


def grids(shapes, seed):
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randn(*s, 3, generator=generator, dtype=torch.float64).requires_grad_()
        for s in shapes
    ]


@pytest.mark.parametrize(
    ("shapes", "eta", "sigma_g", "separate"),
    [
        ([(3, 3)] * 4, 0.5, 2.0, False),
        ([(4, 3), (2, 4), (3, 2), (3, 3)], 0.5, 1.0, False),
        ([(2, 5), (3, 2), (1, 3), (3, 2)], 0.3, 2.0, True),
        ([(3, 4), (2, 2), (2, 3), (2, 2)], None, 2.0, False),
    ],
)
def test_values_and_gradients_equal_the_equations(shapes, eta, sigma_g, separate):
    labels = [0, 1, 0]
    query, *supports = first = grids(shapes, 0)
    second = grids(shapes, 1) if separate else []
    second_query, second_supports = (second[0], second[1:]) if separate else (None, None)
    expected = oracle.star_head(
        query, supports, labels, 0.4, sigma_g, eta, second_query, second_supports
    )
    encoded = StarSupports.of(supports, torch.tensor(labels), 2, second_supports)
    match = StarHead(0.4, sigma_g, eta)(
        query[None], encoded, second_query[None] if separate else None
    )

    assert_close(match.stage_one[0], expected[0])
    assert_close(match.stage_two[0], expected[1])
    assert_close(match.query_evidence[0], torch.stack(expected[2]))
    for padded, evidence in zip(match.support_evidence[0], expected[3]):
        assert_close(padded[: evidence.shape[0], : evidence.shape[1]], evidence)
        assert_close(padded.sum(), evidence.sum())

    def gradients(one, two):
        return torch.autograd.grad(one.log_softmax(0)[0] + two.log_softmax(0)[1], first + second)

    assert_close(gradients(match.stage_one[0], match.stage_two[0]), gradients(*expected[:2]))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 999), st.sampled_from([3, 1000]))
def test_parallel_nms_finds_the_peaks_of_the_one_by_one_loop_even_with_ties(
    rows, columns, seed, levels
):
    votes = torch.randint(
        1, levels, (2, 3, rows, columns), generator=torch.Generator().manual_seed(seed)
    )
    for found, grid in zip(find_peaks(votes.float(), 0.5).flatten(0, 1), votes.flatten(0, 1)):
        posterior = {cell: int(grid[cell]) for cell in oracle.cells_of(grid)}
        assert set(map(tuple, found.nonzero().tolist())) == set(
            oracle.iterative_nms(posterior, 0.5)
        )


def test_evidence_lies_on_a_shared_object_wherever_it_moved():
    generator = torch.Generator().manual_seed(0)
    query, support, other = (
        torch.randn(*s, 64, generator=generator) for s in [(9, 12), (8, 8), (8, 8)]
    )
    query[5:9, 7:11] = support[0:4, 1:5]
    match = StarHead(0.2, 1.0, None)(
        query[None], StarSupports.of([support, other], torch.arange(2), 2)
    )
    assert match.stage_one.argmax() == match.stage_two.argmax() == 0
    on_query, on_support = match.query_evidence[0, 0], match.support_evidence[0, 0]
    assert on_query[5:9, 7:11].sum() > 0.9 * on_query.sum()
    assert on_support[0:4, 1:5].sum() > 0.9 * on_support.sum()


def test_a_class_that_is_in_the_photo_is_not_its_negative():
    logits = torch.zeros(1, 3, requires_grad=True)
    episode = {"query_labels": torch.tensor([0]), "rivals": torch.tensor([[True, False, True]])}
    rival_cross_entropy(logits, episode, 0.1).backward()
    assert logits.grad[0, 0] < 0 and logits.grad[0, 1] == 0 and logits.grad[0, 2] > 0
