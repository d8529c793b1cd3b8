_BASE_: default.yaml
MODEL:
  DINOV2:
    NAME: vit_base_patch14_reg4_dinov2.lvd142m
EPISODES:
  TEST: {MAX_PHOTOS: 1000}
OUTPUT_DIR: output/pretrained_accurate
