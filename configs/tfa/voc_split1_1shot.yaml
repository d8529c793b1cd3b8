_BASE_: Base-R101-FPN-Finetune.yaml
MODEL:
  WEIGHTS: output/tfa/voc_split1_base/model_final.pth
  ROI_HEADS: {NUM_CLASSES: 20}
  TFA: {SHOTS: 1}
SOLVER: {STEPS: [3000], MAX_ITER: 4000, WARMUP_ITERS: 0}
DATASETS: {TRAIN: [voc_trainval_all1], TEST: [voc_2007_test_all1]}
OUTPUT_DIR: output/tfa/voc_split1_1shot
