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
  MAX_ITER: 1500  # Longer helps the base classes, and harms the novel ones.
  CHECKPOINT_PERIOD: 500
OUTPUT_DIR: output/tfa/cpu_base
