_BASE_: Base-CPU.yaml
DATASETS:
  TRAIN: ("voc_trainval_base1",)
  TEST: ("voc_2007_test_base1",)
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 4
  BASE_LR: 0.0015
  WEIGHT_DECAY: 0.05
  WARMUP_ITERS: 100
  MAX_ITER: 3000  # A longer run needs more MODEL.TFA.NECK_DROPOUT, or it harms novel classes.
  CHECKPOINT_PERIOD: 500
OUTPUT_DIR: output/tfa/cpu_base
