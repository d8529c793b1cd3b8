_BASE_: Base-CPU.yaml
MODEL:
  WEIGHTS: output/tfa/cpu_base/model_final.pth
  TFA: {SHOTS: 5, SHOT_LISTS: False}
  BACKBONE: {FREEZE: True}
  PROPOSAL_GENERATOR: {FREEZE: True}
  ROI_HEADS: {FREEZE_FEAT: True, BATCH_SIZE_PER_IMAGE: 512}
  RPN: {PRE_NMS_TOPK_TRAIN: 1500, POST_NMS_TOPK_TRAIN: 300}
DATASETS:
  TRAIN: ("voc_trainval_all1",)
  TEST: ("voc_2007_test_all1",)
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.01
  WARMUP_ITERS: 10
  MAX_ITER: 150
OUTPUT_DIR: output/tfa/cpu_finetune
