_BASE_: Base-R101-FPN.yaml
MODEL:
  ROI_HEADS: {NUM_CLASSES: 15}
DATASETS: {TRAIN: [voc_trainval_base1], TEST: [voc_2007_test_base1]}
SOLVER: {STEPS: [12000, 16000], MAX_ITER: 18000, WARMUP_ITERS: 100}
OUTPUT_DIR: output/tfa/voc_split1_base
