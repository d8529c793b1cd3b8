_BASE_: default.yaml
INPUT:
  SIZE: 238
OUTPUT_DIR: output/pretrained_fast
