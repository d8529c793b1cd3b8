_BASE_: starnet_voc_1shot.yaml
DATASETS:
  TRAIN: ("voc_trainval_base2",)
  TEST: ("voc_2007_test_novel2",)
OUTPUT_DIR: output/paper_voc_split2_1shot
