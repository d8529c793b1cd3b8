_BASE_: Base-Quick.yaml
MODEL:
  STARNET:
    DETACH_EVIDENCE: False
DATASETS:
  TRAIN: ("cub_train",)
  VAL: ("cub_val",)
  TEST: ("cub_test",)
INPUT:
  COLOUR_JITTER: 0.2
EPISODES:
  VAL: {PERIOD: 250}
  TEST: {PROTOCOL: detection, COUNT: 500}
SOLVER:
  MAX_ITER: 1000
  WARMUP_ITERS: 50
OUTPUT_DIR: output/quick_cub
