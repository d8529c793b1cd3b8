_BASE_: ../Base-StarNet.yaml
DATASETS:
  TRAIN: ("voc_trainval_base1",)
  TEST: ("voc_2007_test_novel1",)
EPISODES:
  TEST:
    SHOTS: (1,)
OUTPUT_DIR: output/paper_voc_1shot
