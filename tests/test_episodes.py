import pytest
from hypothesis import given
from hypothesis import strategies as st

from starnet_d2 import InputError
from starnet_d2.data.episodes import EpisodeSampler, draw_supports, hold_out
from starnet_d2.data.records import Dataset, adopt, classes_in


def crowded(photos=60):
    records = [
        {
            "file_name": f"{n}.jpg",
            "labels": [n % 5, *[(n // 5) % 5] * (n % 2)],
            "unsure_labels": [4] * (n % 7 == 0),
        }
        for n in range(photos)
    ]
    return Dataset("crowded", list("abcde"), [adopt(record) for record in records])


@given(st.integers(2, 5), st.integers(1, 4), st.integers(1, 4), st.integers(0, 10**6))
def test_episodes_keep_supports_and_queries_apart_and_have_no_false_negative(
    ways, shots, queries, seed
):
    sampler = EpisodeSampler(crowded(), ways, shots, queries)
    episode = sampler(seed, 0)
    assert episode == sampler(seed, 0)
    assert len(set(episode.classes)) == ways and len(episode.supports) == ways * shots
    assert not {r["file_name"] for r in episode.supports} & {
        r["file_name"] for r in episode.queries
    }
    for record, way in zip(
        episode.supports + episode.queries, episode.support_labels + episode.query_labels
    ):
        assert episode.classes[way] in record["labels"]
    for record, own, rivals in zip(episode.queries, episode.query_labels, episode.rivals()):
        for way, label in enumerate(episode.classes):
            assert rivals[way] == (way == own or label not in classes_in(record))


def test_a_class_with_too_few_photos_is_named():
    with pytest.raises(InputError, match=r"needs 4 photos.*c \(2\).*lower"):
        EpisodeSampler(crowded(10), 2, 2, 2)


def test_more_shots_extend_fewer_and_photos_of_one_class_come_first():
    one, five = (draw_supports(crowded(), shots, 3) for shots in (1, 5))
    assert [photos[:1] for photos in five] == one != draw_supports(crowded(), 1, 4)
    assert all(len(classes_in(photos[0])) == 1 for photos in one)


def test_held_out_photos_are_not_trained_on_and_leave_each_class_enough():
    train, held = hold_out(crowded(), 0.9, keep=6)
    assert len(train.records) + len(held.records) == 60 and held.records
    assert not {r["file_name"] for r in train.records} & {r["file_name"] for r in held.records}
    assert min(map(len, train.photos_of)) >= 6
