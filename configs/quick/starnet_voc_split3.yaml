_BASE_: starnet_voc.yaml
DATASETS:
  TRAIN: ("voc_trainval_base3",)
  TEST: ("voc_2007_test_novel3",)
OUTPUT_DIR: output/quick_voc_split3
