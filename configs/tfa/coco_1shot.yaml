_BASE_: Base-R101-FPN-Finetune.yaml
MODEL:
  WEIGHTS: output/tfa/coco_base/model_final.pth
  TFA: {SHOTS: 1}
INPUT:
  MIN_SIZE_TRAIN: [640, 672, 704, 736, 768, 800]
DATASETS: {TRAIN: [coco_fewshot_trainval_all], TEST: [coco_fewshot_test_all]}
SOLVER: {STEPS: [14400], MAX_ITER: 16000}
OUTPUT_DIR: output/tfa/coco_1shot
