_BASE_: starnet_voc.yaml
DATASETS:
  TRAIN: ("voc_trainval_base2",)
  TEST: ("voc_2007_test_novel2",)
OUTPUT_DIR: output/quick_voc_split2
