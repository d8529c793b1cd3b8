"""What is there for speed alone must give what the plain way gives."""

import threading

import pytest
import skimage.data
import torch
import torch.nn.functional as F

from starnet_d2 import load_config
from starnet_d2.data.listing import list_photos
from starnet_d2.engine.weights import new_model
from starnet_d2.modeling.backbones.dinov2 import DINOv2
from starnet_d2.modeling.precision import compute_dtype
from starnet_d2.modeling.products import HAS_INT8, without_int8
from starnet_d2.streams import side_by_side

NAME = "vit_small_patch14_reg4_dinov2.lvd142m"


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.skipif(not HAS_INT8, reason="needs a processor with VNNI")
@pytest.mark.parametrize("dtype", {torch.float32, compute_dtype("auto", "cpu")}, ids=str)
def test_int8_cells_stay_near_exact_ones(dtype):
    photo = torch.from_numpy(skimage.data.chelsea()[:294, :448]).permute(2, 0, 1)[None] / 255
    photo = (photo - 0.45) / 0.226
    exact, quick = (
        DINOv2(name=NAME, weights="", dtype=kind, int8=int8)(photo)["cells"].float()
        for kind, int8 in ((torch.float32, False), (dtype, True))
    )
    assert not torch.equal(exact, quick)
    assert F.cosine_similarity(exact, quick).mean() > 0.99


@pytest.mark.skipif(not HAS_INT8, reason="needs a processor with VNNI")
@torch.no_grad()
def test_resnet12_in_int8_follows_its_weights_and_not_the_rest_of_the_batch():
    model = new_model(load_config("starnet_voc_5shot.yaml", ["MODEL.DEVICE", "cpu"]))
    photo = torch.from_numpy(skimage.data.chelsea()[:288:3, :384:3]).permute(2, 0, 1)[None]
    for _ in range(3):
        quick = model.batch_features(photo).cells.float()
        among = model.batch_features(torch.cat([photo, 255 * (photo > 99).byte()])).cells[:1]
        with without_int8():
            exact = model.batch_features(photo).cells.float()
        assert not torch.equal(exact, quick)
        assert F.cosine_similarity(exact, quick, -1).mean() > 0.99
        assert (among - quick).norm() < (exact - quick).norm() / 2
        model.train().batch_features(photo)
        model.backbone.blocks[3].body[2].conv.weight.neg_()
        model.eval()


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="needs OpenMP")
def test_side_by_side_shares_the_threads_keeps_the_order_and_gives_them_back(two_threads):
    together = threading.Barrier(2, timeout=30)

    def work(item):
        together.wait()
        return item, torch.get_num_threads()

    assert list(side_by_side(work, range(6), 4)) == [(item, 1) for item in range(6)]
    assert torch.get_num_threads() == 2


def test_photos_in_a_stream_get_what_each_gets_alone(predictor, novel_scenes, two_threads):
    files = list_photos(novel_scenes)[:20]
    for file, output in zip(files, predictor(files), strict=True):
        alone, among = predictor(file)["instances"], output["instances"]
        assert torch.allclose(alone.pred_boxes.tensor, among.pred_boxes.tensor, atol=1)
        assert torch.allclose(alone.scores, among.scores, atol=0.02)
        assert not among.scores.requires_grad
