_BASE_: default.yaml
MODEL:
  DINOV2:
    MIRROR: True
INPUT:
  SIZE: 532
EPISODES:
  TEST: {MAX_PHOTOS: 1000}
OUTPUT_DIR: output/pretrained_accurate
