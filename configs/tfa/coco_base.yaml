_BASE_: Base-R101-FPN.yaml
MODEL:
  ROI_HEADS: {NUM_CLASSES: 60}
INPUT:
  MIN_SIZE_TRAIN: [640, 672, 704, 736, 768, 800]
DATASETS: {TRAIN: [coco_fewshot_trainval_base], TEST: [coco_fewshot_test_base]}
SOLVER: {STEPS: [85000, 100000], MAX_ITER: 110000}
OUTPUT_DIR: output/tfa/coco_base
