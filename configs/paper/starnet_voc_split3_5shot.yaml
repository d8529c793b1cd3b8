_BASE_: starnet_voc_5shot.yaml
DATASETS:
  TRAIN: ("voc_trainval_base3",)
  TEST: ("voc_2007_test_novel3",)
OUTPUT_DIR: output/paper_voc_split3_5shot
