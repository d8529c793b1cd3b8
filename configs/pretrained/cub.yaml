_BASE_: default.yaml
DATASETS:
  TEST: ("cub_test",)
EPISODES:
  TEST: {PROTOCOL: detection, COUNT: 500}
OUTPUT_DIR: output/pretrained_cub
