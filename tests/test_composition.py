import json
import shutil

import layouts
import pytest
import torch

from starnet_d2 import InputError, StarNetPredictor, compose
from starnet_d2.composition.methods import embed_words, measure
from starnet_d2.composition.pairs import Pair, known_pair, split_names
from starnet_d2.composition.primitives import Labelled
from starnet_d2.composition.samples import PairSet, Sample, load_pairs
from starnet_d2.data.catalog import load_split
from starnet_d2.data.scenes import write_scenes
from starnet_d2.engine.predictor import detector_config
from starnet_d2.workflows.compose import fit_and_measure, unseen_pairs

NAMES = [
    f"{colour} {pattern}"
    for colour in ("red", "green", "blue")
    for pattern in ("striped", "dotted", "ringed")
]


@pytest.fixture(autouse=True)
def quick_networks(monkeypatch):
    monkeypatch.setattr("starnet_d2.composition.network._STEPS", 15)


def test_names_split_at_any_separator_and_ambiguous_ones_ask():
    assert set(split_names(["red tomato", "Red_Tomato", "red-tomato", "tomato"]).values()) == {
        ("red", "tomato")
    }
    with pytest.raises(InputError, match='"dark/red wine" or "dark red/wine".*--split'):
        split_names(["dark red wine"])
    assert split_names(["dark red wine", "pale gold wine"], ["dark red/wine"])[
        "pale gold wine"
    ] == ("pale gold", "wine")


def test_an_unknown_part_is_named_with_the_known_ones():
    with pytest.raises(InputError, match="attribute 'blue'.*are green, red"):
        known_pair("blue tomato", ["red", "green"], ["tomato"])
    samples = [
        Sample(name, Pair(*name.split())) for name in ("red wine", "green wine", "red tomato")
    ]
    with pytest.raises(InputError, match="object 'tomato' occurs in no seen pair.*are wine"):
        unseen_pairs(PairSet(samples, []), ["red tomato"])


def test_figures_of_a_method_that_prefers_seen_pairs():
    pairs = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    scores = torch.eye(4) + torch.tensor([2.0, 2, 0, 0])
    figures = measure(lambda *_: scores, Labelled(scores, pairs), pairs, torch.arange(4) >= 2)
    assert [figures[f"unseen_top{k}"] for k in (1, 2, 3)] == [0, 0, 100]
    assert figures["seen_top1"] == figures["unseen_top1_alone"] == figures["unseen_mAP"] == 100
    assert figures["harmonic_top1"] == 0 and figures["harmonic_top1_alone"] == 100


def test_unseen_pairs_are_composed_without_their_training_photos(monkeypatch):
    monkeypatch.setattr("starnet_d2.composition.network._STEPS", 200)
    generator = torch.Generator().manual_seed(0)
    parts = torch.randn(2, 4, 16, generator=generator)
    monkeypatch.setattr("starnet_d2.workflows.compose.embed_words", lambda _: parts.flatten(0, 1))
    features = {
        Sample(f"{n} {a} {o}", Pair(f"a{a}", f"o{o}")): parts[0, a]
        + parts[1, o]
        + 0.5 * torch.randn(16, generator=generator)
        for n in range(12)
        for a in range(4)
        for o in range(4)
    }
    samples, unseen = list(features), [Pair("a0", "o1"), Pair("a2", "o3")]
    data = PairSet(samples[:128], samples[128:])
    features |= {
        sample: torch.full((16,), torch.nan) for sample in data.train if sample.pair in unseen
    }
    figures, attributes, objects, classifiers = fit_and_measure(data, unseen, features)
    assert len(figures) == 7 and figures["composed"]["unseen_top1"] > 80
    assert figures["transformation_network"]["seen_top1"] > 80
    assert figures["individual_object"]["seen_top1"] == pytest.approx(25, abs=3)
    best = (classifiers[..., :-1] @ (parts[0, 2] + parts[1, 3]) + classifiers[..., -1]).argmax()
    assert (attributes[best // 4], objects[best % 4]) == ("a2", "o3")


def test_words_of_like_meaning_embed_alike():
    pytest.importorskip("transformers")
    red, crimson, chair = torch.nn.functional.normalize(
        embed_words(["red", "crimson", "wooden chair"])
    )
    assert red @ crimson > red @ chair


def test_mit_states_follows_its_split_files(tmp_path):
    entries = []
    for name in ("ripe apple", "sliced apple", "ripe pear", "adj pear"):
        for number, part in enumerate(("train", "test", "val")):
            layouts.photo(tmp_path / "images" / name / f"{number}.jpg")
            entries.append({"image": f"{name.replace(' ', '_')}/{number}.jpg", "set": part})
    layouts.write(
        tmp_path / "compositional-split-natural/train_pairs.txt", "ripe apple\nsliced apple\n"
    )
    layouts.write(
        tmp_path / "compositional-split-natural/test_pairs.txt", "ripe apple\nripe pear\n"
    )
    data = load_pairs(tmp_path)
    assert data.unseen == [("ripe", "pear")] and (len(data.train), len(data.test)) == (6, 3)
    torch.save(entries, tmp_path / "metadata_compositional-split-natural.t7")
    data = load_pairs(tmp_path)
    assert [{sample.file[-5:] for sample in part} for part in (data.train, data.test)] == [
        {"0.jpg"},
        {"1.jpg"},
    ]


def test_crops_of_one_photo_stay_on_one_side(shared):
    data = load_pairs(shared / "exports/roboflow_chess")
    assert data.test and not {s.file for s in data.train} & {s.file for s in data.test}
    assert {s.pair.attribute for s in data.train} == {"black", "white"} and data.train[0].box


def test_a_pair_that_had_no_photo_is_detected(cli, tmp_path):
    scenes = write_scenes(tmp_path / "scenes", NAMES, 8, 0)
    status, printed = cli(
        "compose",
        scenes,
        "--unseen",
        "red dotted",
        "--output",
        tmp_path,
        "--set",
        "MODEL.COMPOSER.SIZE",
        70,
    )
    assert status == 0 and "on crops" in printed and "visual_product" in printed
    assert (
        50 <= json.loads((tmp_path / "results.json").read_text())["composed"]["unseen_top1"] <= 100
    )

    test = load_split(
        write_scenes(tmp_path / "new", ["red dotted", "blue dotted", "red ringed"], 4, 1)
    ).test
    records = [record for record in test.records if len(record["labels"]) == 1]
    predictor = StarNetPredictor.from_composer(
        tmp_path / "composer.pt", ["red_dotted"], min_score=0
    )
    outputs = predictor([record["file_name"] for record in records])
    best = max(zip(records, outputs), key=lambda pair: float(pair[1]["logits"]))
    assert test.classes[best[0]["labels"][0]] == "red dotted" and len(best[1]["heatmaps"]) == 1

    detect = ("detect", tmp_path / "composer.pt", tmp_path / "new", "--output", tmp_path / "out")
    assert cli(*detect, "--pairs", "red dotted", "blue ringed", "--min-score", 0.1)[0] == 0
    found = json.loads((tmp_path / "out/detections.json").read_text())
    assert [c["name"] for c in found["categories"]] == ["red dotted", "blue ringed"] and found[
        "annotations"
    ]
    assert "are blue, green, red" in cli(*detect, "--pairs", "pink dotted")[1]
    assert "with --pairs" in cli(*detect)[1]


def test_folders_of_pairs_compose_on_any_backbone(tiny_config, tmp_path):
    dataset = load_split(write_scenes(tmp_path / "scenes", NAMES, 3, 0)).test
    for record in dataset.records:
        folder = tmp_path / "pairs" / dataset.classes[record["labels"][0]].replace(" ", "_")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(record["file_name"], folder)
    shutil.rmtree(tmp_path / "pairs/blue_dotted")
    for cfg in (tiny_config(), detector_config(overrides=["INPUT.SIZE", 70])):
        cfg.MODEL.COMPOSER.SIZE = 28
        figures = compose(tmp_path / "pairs", ["blue dotted"], tmp_path / "out", cfg=cfg)[
            "composed"
        ]
        assert figures["unseen_top1"] is None and figures["seen_top3"] >= figures["seen_top1"] >= 0
