# The detector that needs no training: frozen DINOv2 ViT-S/14.
VERSION: 2
SEED: 0
MODEL:
  META_ARCHITECTURE: StarNet
  BACKBONE:
    NAME: DINOv2
  STARNET:
    SCORER: PrototypeScorer
    SIGMA_F: 0.3
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
INPUT:
  FORMAT: RGB
  SIZE: 448
  KEEP_ASPECT: True
  SIZE_MULTIPLE: 14
  LEAST_OBJECT: 0.11
  MOSAIC: 0.75
TEST:
  DETECTIONS_PER_IMAGE: 1000
DATASETS:
  TEST: ("voc_2007_test_novel1", "voc_2007_test_novel2", "voc_2007_test_novel3")
EPISODES:
  TEST: {SHOTS: [1, 5], DRAWS: 5}
OUTPUT_DIR: output/pretrained
