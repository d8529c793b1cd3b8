# What `make demo` trains on its generated scenes.
_BASE_: Base-Quick.yaml
MODEL:
  RESNET12:
    WIDTHS: (32, 64)  # Two blocks: the objects are smaller than what four would see.
    STRIDES: (2, 2)
  BOXES: {LEVEL: 0.5, SHRINK: 0.7}
INPUT:
  SIZE: 48
  MIN_CROP_AREA: 0.85
  COLOUR_JITTER: 0.1
EPISODES:
  VAL: {COUNT: 50, PERIOD: 100}
  TEST: {SHOTS: [5], DRAWS: 3}
SOLVER:
  MAX_ITER: 200
  WARMUP_ITERS: 10
  MAX_MINUTES: 1.5
OUTPUT_DIR: output/quick_scenes
