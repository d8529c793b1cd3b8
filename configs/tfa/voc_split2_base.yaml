_BASE_: voc_split1_base.yaml
DATASETS: {TRAIN: [voc_trainval_base2], TEST: [voc_2007_test_base2]}
OUTPUT_DIR: output/tfa/voc_split2_base
