_BASE_: voc_split1_base.yaml
DATASETS: {TRAIN: [voc_trainval_base3], TEST: [voc_2007_test_base3]}
OUTPUT_DIR: output/tfa/voc_split3_base
