_BASE_: Base-Quick.yaml
DATASETS:
  TRAIN: ("voc_trainval_base1",)
  TEST: ("voc_2007_test_novel1",)
OUTPUT_DIR: output/quick_voc
