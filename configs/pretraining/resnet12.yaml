# ResNet-12's weights, for tools/distil_resnet12.py. This schedule is for a GPU.
_BASE_: ../Base-Distilled.yaml
MODEL:
  RESNET12: {WIDTHS: [64, 160, 320, 640], WEIGHTS: "", FROZEN: 0}
INPUT: {SIZE: 128}
SOLVER:
  IMS_PER_BATCH: 256
  OPTIMIZER: AdamW
  BASE_LR: 0.004
  WEIGHT_DECAY: 0.1
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 10000
  WARMUP_ITERS: 200
  CHECKPOINT_PERIOD: 5000
DATALOADER:
  NUM_WORKERS: 0
OUTPUT_DIR: output/resnet12
