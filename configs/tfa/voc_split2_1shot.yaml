_BASE_: voc_split1_1shot.yaml
MODEL:
  WEIGHTS: output/tfa/voc_split2_base/model_final.pth
DATASETS: {TRAIN: [voc_trainval_all2], TEST: [voc_2007_test_all2]}
OUTPUT_DIR: output/tfa/voc_split2_1shot
