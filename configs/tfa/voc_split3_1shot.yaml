_BASE_: voc_split1_1shot.yaml
MODEL:
  WEIGHTS: output/tfa/voc_split3_base/model_final.pth
DATASETS: {TRAIN: [voc_trainval_all3], TEST: [voc_2007_test_all3]}
OUTPUT_DIR: output/tfa/voc_split3_1shot
