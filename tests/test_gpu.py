"""CUDA against the CPU. `make test-gpu` runs these."""

import pytest
import torch
from torchvision.ops import box_iou

from starnet_d2 import StarNetPredictor
from starnet_d2.data.listing import list_photos
from starnet_d2.modeling.scorers.star import StarScorer
from starnet_d2.modeling.structures import Features
from starnet_d2.workflows.experiment import run_experiment

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.parametrize("boxes", [False, True])
def test_a_detector_made_on_a_gpu_finds_the_same_on_a_cpu(novel_scenes, tmp_path, precision, boxes):
    settings = ["MODEL.DEVICE", "cuda", "MODEL.PRECISION", precision]
    gpu = StarNetPredictor.from_dataset(
        novel_scenes, boxes=boxes, preset="fast", overrides=settings
    )
    gpu.save(tmp_path / "detector.pt")
    cpu = StarNetPredictor.load(tmp_path / "detector.pt", overrides=["MODEL.DEVICE", "cpu"])
    gpu.min_score = cpu.min_score = 0
    for pair in zip(*(predictor(list_photos(novel_scenes)) for predictor in (gpu, cpu))):
        first, second = (output["instances"] for output in pair)
        assert box_iou(first.pred_boxes.tensor[:1], second.pred_boxes.tensor[:4]).max() > 0.85
        assert first.scores[0] == pytest.approx(second.scores[0], abs=0.05)


@pytest.mark.parametrize("amp", [False, True])
def test_training_on_a_gpu_finds_classes_that_it_never_saw(tiny_config, amp):
    settings = ["MODEL.DEVICE", "cuda", "SOLVER.AMP.ENABLED", amp, "SOLVER.MAX_ITER", 120]
    model = ["INPUT.SIZE", 48, "EPISODES.TRAIN.WAYS", 5, "MODEL.RESNET12.WIDTHS", (16, 32)]
    assert run_experiment(tiny_config(*settings, *model))["bbox/AP30"] > 40


def test_the_star_head_bounds_its_memory(tiny_config):
    scorer = StarScorer(tiny_config("MODEL.DEVICE", "cuda"), 64).cuda()
    photos = list(map(Features, torch.randn(1566, 10, 10, 64, device="cuda")))
    supports = scorer.supports(photos[:1000], torch.arange(200).repeat(5), 200)
    torch.cuda.reset_peak_memory_stats()
    with torch.no_grad():
        scorer.score(photos[1000:], supports)
    assert torch.cuda.max_memory_allocated() < 8e9
