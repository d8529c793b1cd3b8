# A light adaptation: the backbone stays frozen, and a low-rank correction to its features is
# meta-trained through the star head.
_BASE_: default.yaml
MODEL:
  PROTOTYPE:
    ADAPTER: True
  STARNET:
    DETACH_EVIDENCE: True
INPUT:
  TRAIN_SIZE: 196
  COLOUR_JITTER: 0.2
DATASETS:
  TEST: []
EPISODES:
  TRAIN: {WAYS: 5, SHOTS: 1, QUERIES: 3, PER_STEP: 1}
  VAL: {COUNT: 40, PERIOD: 500}
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.5
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 1000
  WARMUP_ITERS: 10
  CHECKPOINT_PERIOD: 200
OUTPUT_DIR: output/adapted
